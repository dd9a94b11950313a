package attest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"slices"
	"time"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/text"
)

// MaxCertificates is the most that evidence may hold.
const MaxCertificates = 8

var (
	oidSubjectAltName = asn1.ObjectIdentifier{2, 5, 29, 17}
	oidEKCertificate  = asn1.ObjectIdentifier{2, 23, 133, 8, 1}
)

// endorsementKey returns the evidence's endorsement key, if a manufacturer or an operator vouches for it.
func (v Verifier) endorsementKey(e Evidence, now time.Time) (crypto.PublicKey, error) {
	if len(e.EKCertificates) > 0 || len(e.EKPublic) == 0 {
		cert, err := v.verifyEndorsement(e.EKCertificates, now)
		if err != nil {
			return nil, err
		}
		return cert.PublicKey, nil
	}
	key, err := x509.ParsePKIXPublicKey(e.EKPublic)
	switch chip := ChipOf(key); {
	case err != nil || chip.IsZero():
		return nil, refuse("the endorsement key is malformed")
	case v.Known.IsZero():
		return nil, refuse("the TPM has no endorsement certificate").
			Hint("give its manufacturer's with --ek-cert FILE, or vouch for it with `scout-hub token create --ek-hash %s --no-ek-cert`", chip)
	case chip != v.Known:
		return nil, refuse("the key is in the TPM %s, and must be in %s", chip, v.Known).Hint("`scout tpm-info` prints a chip's hash")
	}
	return key, nil
}

// verifyEndorsement returns the first certificate if it is an endorsement certificate from a trusted manufacturer,
// or belongs to the known TPM.
func (v Verifier) verifyEndorsement(chain [][]byte, now time.Time) (*x509.Certificate, error) {
	if len(chain) == 0 || len(chain) > MaxCertificates {
		return nil, refuse("the evidence has %d certificates, and needs 1 to %d", len(chain), MaxCertificates)
	}
	var leaf *x509.Certificate
	intermediates := x509.NewCertPool()
	for i, der := range chain {
		cert, err := ParseCertificate(der)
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
	if !isForEndorsement(leaf) {
		return nil, refuse("the certificate is not for a TPM's endorsement key")
	}
	return leaf, nil
}

// isForEndorsement also takes a certificate with no extended key usage, as Google Cloud's are, if its key can only
// decrypt. The same CAs certify signing keys.
func isForEndorsement(cert *x509.Certificate) bool {
	if len(cert.ExtKeyUsage)+len(cert.UnknownExtKeyUsage) > 0 {
		return slices.ContainsFunc(cert.UnknownExtKeyUsage, oidEKCertificate.Equal)
	}
	return !cert.IsCA && cert.KeyUsage != 0 && cert.KeyUsage&^(x509.KeyUsageKeyEncipherment|x509.KeyUsageKeyAgreement) == 0
}

// encapsulationKey builds the key from the public key alone, and uses no parameter that the host chose.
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
