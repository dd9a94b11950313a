package attest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"slices"
	"time"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/text"
)

const maxCertificates = 8

var (
	oidSubjectAltName = asn1.ObjectIdentifier{2, 5, 29, 17}
	oidEKCertificate  = asn1.ObjectIdentifier{2, 23, 133, 8, 1}
)

// verifyEndorsement returns the first certificate if it is an endorsement certificate from a trusted manufacturer,
// or belongs to the known TPM.
func (v Verifier) verifyEndorsement(chain [][]byte, now time.Time) (*x509.Certificate, error) {
	if len(chain) == 0 || len(chain) > maxCertificates {
		return nil, refuse("the evidence has %d certificates, and needs 1 to %d", len(chain), maxCertificates)
	}
	var leaf *x509.Certificate
	intermediates := x509.NewCertPool()
	for i, der := range chain {
		cert, err := x509.ParseCertificate(der)
		switch {
		case err != nil:
			return nil, refuse("certificate %d of the evidence is malformed", i+1)
		case i == 0:
			leaf = cert
		default:
			intermediates.AddCert(cert)
		}
	}
	if !v.Known.IsZero() && ChipOf(leaf.PublicKey) == v.Known {
		return leaf, nil
	}
	// Package x509 reads a nil pool as "the system's roots".
	if v.Roots == nil {
		return nil, errNoRoots
	}
	// The critical SAN names the chip's model as a directory name, which package x509 skips.
	leaf.UnhandledCriticalExtensions = slices.DeleteFunc(leaf.UnhandledCriticalExtensions, oidSubjectAltName.Equal)
	_, err := leaf.Verify(x509.VerifyOptions{
		Roots: v.Roots, Intermediates: intermediates, CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	if err != nil {
		return nil, refuse("the endorsement certificate, issued by %.200q, is not from a trusted manufacturer: %.300s",
			leaf.Issuer.String(), text.Printable(err.Error())).
			Hint("add the manufacturer's root and intermediate CAs to the Hub's --tpm-roots")
	}
	if !slices.ContainsFunc(leaf.UnknownExtKeyUsage, oidEKCertificate.Equal) {
		return nil, refuse("the certificate is not for a TPM's endorsement key")
	}
	return leaf, nil
}

// EndorsementTemplate returns the TCG's template from which a TPM derives an endorsement
// key of this kind. Its hash and cipher are also those of a challenge to that key.
func EndorsementTemplate(key crypto.PublicKey) (tpm2.TPMTPublic, error) {
	switch key := key.(type) {
	case *rsa.PublicKey:
		if key.N.BitLen() == 2048 && key.E == 65537 {
			return tpm2.RSAEKTemplate, nil
		}
	case *ecdsa.PublicKey:
		switch key.Curve {
		case elliptic.P256():
			return tpm2.ECCEKTemplate, nil
		case elliptic.P384():
			return p384Template(), nil
		}
	}
	return tpm2.TPMTPublic{}, errors.New("the endorsement key is not RSA 2048, P-256 or P-384")
}

// p384Template is template H-3 of the TCG's EK Credential Profile, which go-tpm lacks.
func p384Template() tpm2.TPMTPublic {
	template := tpm2.ECCEKTemplate
	template.NameAlg = tpm2.TPMAlgSHA384
	template.ObjectAttributes.UserWithAuth = true
	template.AuthPolicy.Buffer = []byte("" +
		"\xb2\x6e\x7d\x28\xd1\x1a\x50\xbc\x53\xd8\x82\xbc\xf5\xfd\x3a\x1a\x07\x41\x48\xbb\x35\xd3\xb4\xe4" +
		"\xcb\x1c\x0a\xd9\xbd\xe4\x19\xca\xcb\x47\xba\x09\x69\x96\x46\x15\x0f\x9f\xc0\x00\xf3\xf8\x0e\x12")
	template.Parameters = tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{
		Symmetric: tpm2.TPMTSymDefObject{
			Algorithm: tpm2.TPMAlgAES,
			KeyBits:   tpm2.NewTPMUSymKeyBits(tpm2.TPMAlgAES, tpm2.TPMKeyBits(256)),
			Mode:      tpm2.NewTPMUSymMode(tpm2.TPMAlgAES, tpm2.TPMAlgCFB),
		},
		CurveID: tpm2.TPMECCNistP384,
	})
	template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{})
	return template
}

// encapsulationKey builds the key from the certificate alone, and uses no parameter that the host chose.
func encapsulationKey(key crypto.PublicKey) (tpm2.LabeledEncapsulationKey, error) {
	public, err := EndorsementTemplate(key)
	if err != nil {
		return nil, err
	}
	switch key := key.(type) {
	case *rsa.PublicKey:
		public.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgRSA, &tpm2.TPM2BPublicKeyRSA{Buffer: key.N.Bytes()})
	case *ecdsa.PublicKey:
		point, err := key.Bytes()
		if err != nil {
			return nil, err
		}
		xy := point[1:]
		public.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{
			X: tpm2.TPM2BECCParameter{Buffer: xy[:len(xy)/2]},
			Y: tpm2.TPM2BECCParameter{Buffer: xy[len(xy)/2:]},
		})
	}
	return tpm2.ImportEncapsulationKey(&public)
}

// Chip names one TPM: the SHA-256 of its endorsement key's SubjectPublicKeyInfo.
// The zero value means "none".
type Chip struct{ hash pki.Fingerprint }

// ChipOf names the TPM that has this endorsement key.
func ChipOf(endorsementKey crypto.PublicKey) Chip { return Chip{pki.KeyFingerprint(endorsementKey)} }

// ParseChip reads a chip's hash in any form that a fingerprint may take.
func ParseChip(text string) (Chip, error) {
	hash, err := pki.ParseFingerprint(text)
	if err != nil {
		return Chip{}, fault.Usage.Errorf("not an endorsement key's hash: %w", err).
			Hint("the form is sha256:<64 hex digits>; `scout tpm-info` prints it on the host")
	}
	return Chip{hash}, nil
}

// IsZero reports whether there is no chip.
func (c Chip) IsZero() bool { return c.hash.IsZero() }

// Hex returns the 64 digits alone.
func (c Chip) Hex() string { return c.hash.Hex() }

// String returns sha256: and the digits, or nothing for the zero value.
func (c Chip) String() string { return c.hash.String() }

// MarshalText implements encoding.TextMarshaler.
func (c Chip) MarshalText() ([]byte, error) { return c.hash.MarshalText() }

// UnmarshalText implements encoding.TextUnmarshaler. Empty text is the zero value.
func (c *Chip) UnmarshalText(text []byte) (err error) {
	if len(text) == 0 {
		*c = Chip{}
		return nil
	}
	*c, err = ParseChip(string(text))
	return err
}
