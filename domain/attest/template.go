package attest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"errors"

	"github.com/google/go-tpm/tpm2"
)

// EKKind is a kind of endorsement key.
type EKKind int

// The kinds, by their size in bits.
const (
	RSA2048 EKKind = 2048
	RSA3072 EKKind = 3072
	P256    EKKind = 256
	P384    EKKind = 384
)

// KindOf returns the kind of an endorsement key.
func KindOf(key crypto.PublicKey) (EKKind, error) {
	switch key := key.(type) {
	case *rsa.PublicKey:
		if kind := EKKind(key.N.BitLen()); (kind == RSA2048 || kind == RSA3072) && key.E == 65537 {
			return kind, nil
		}
	case *ecdsa.PublicKey:
		if kind := EKKind(key.Params().BitSize); kind == P256 || kind == P384 {
			return kind, nil
		}
	}
	return 0, errors.New("the endorsement key is not RSA 2048, RSA 3072, P-256 or P-384")
}

// EndorsementTemplate returns the TCG's template from which a TPM derives an endorsement
// key of this kind. Its hash and cipher are also those of a challenge to that key.
func EndorsementTemplate(key crypto.PublicKey) (tpm2.TPMTPublic, error) {
	kind, err := KindOf(key)
	if err != nil {
		return tpm2.TPMTPublic{}, err
	}
	return kind.Template(), nil
}

// Template returns the kind's template in the low range, or in the high range if it has only that one.
func (k EKKind) Template() tpm2.TPMTPublic {
	switch k {
	case RSA2048:
		return tpm2.RSAEKTemplate
	case P256:
		return tpm2.ECCEKTemplate
	}
	return k.HighRangeTemplate()
}

// These are PolicyB of the TCG's EK Credential Profile.
const (
	policyB256 = "" +
		"\xca\x3d\x0a\x99\xa2\xb9\x39\x06\xf7\xa3\x34\x24\x14\xef\xcf\xb3" +
		"\xa3\x85\xd4\x4c\xd1\xfd\x45\x90\x89\xd1\x9b\x50\x71\xc0\xb7\xa0"
	policyB384 = "" +
		"\xb2\x6e\x7d\x28\xd1\x1a\x50\xbc\x53\xd8\x82\xbc\xf5\xfd\x3a\x1a\x07\x41\x48\xbb\x35\xd3\xb4\xe4" +
		"\xcb\x1c\x0a\xd9\xbd\xe4\x19\xca\xcb\x47\xba\x09\x69\x96\x46\x15\x0f\x9f\xc0\x00\xf3\xf8\x0e\x12"
)

// HighRangeTemplate returns template H-1, H-2, H-3 or H-6 of the TCG's EK Credential Profile, which go-tpm lacks.
func (k EKKind) HighRangeTemplate() tpm2.TPMTPublic {
	template := tpm2.TPMTPublic{NameAlg: tpm2.TPMAlgSHA256, ObjectAttributes: tpm2.ECCEKTemplate.ObjectAttributes}
	template.ObjectAttributes.UserWithAuth = true
	template.AuthPolicy.Buffer = []byte(policyB256)
	aesBits, curve := tpm2.TPMKeyBits(128), tpm2.TPMECCNistP256
	if k == P384 || k == RSA3072 {
		template.NameAlg, template.AuthPolicy.Buffer = tpm2.TPMAlgSHA384, []byte(policyB384)
		aesBits, curve = 256, tpm2.TPMECCNistP384
	}
	cipher := tpm2.TPMTSymDefObject{
		Algorithm: tpm2.TPMAlgAES,
		KeyBits:   tpm2.NewTPMUSymKeyBits(tpm2.TPMAlgAES, aesBits),
		Mode:      tpm2.NewTPMUSymMode(tpm2.TPMAlgAES, tpm2.TPMAlgCFB),
	}
	if k == RSA2048 || k == RSA3072 {
		template.Type = tpm2.TPMAlgRSA
		template.Parameters = tpm2.NewTPMUPublicParms(tpm2.TPMAlgRSA, &tpm2.TPMSRSAParms{Symmetric: cipher, KeyBits: tpm2.TPMKeyBits(k)})
		template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgRSA, &tpm2.TPM2BPublicKeyRSA{})
		return template
	}
	template.Type = tpm2.TPMAlgECC
	template.Parameters = tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{Symmetric: cipher, CurveID: curve})
	template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{})
	return template
}
