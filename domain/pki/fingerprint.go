// Package pki holds the X.509 rules: what a pin means, what each certificate may
// do, and when a staple or a CRL can be trusted.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"regexp"
	"strings"

	"cyphers.example/scout/domain/fault"
)

// Fingerprint is the SHA-256 of a certificate or a public key. The zero value means "none".
type Fingerprint struct{ sum [sha256.Size]byte }

// CertificateFingerprint hashes a certificate's DER.
func CertificateFingerprint(cert *x509.Certificate) Fingerprint {
	return Fingerprint{sha256.Sum256(cert.Raw)}
}

// KeyFingerprint hashes a key's SubjectPublicKeyInfo. It is zero for a key that X.509 cannot carry.
func KeyFingerprint(key crypto.PublicKey) Fingerprint {
	// Package x509 returns this with its error for a point off the curve, and panics when given it.
	if point, ok := key.(*ecdsa.PublicKey); ok && point == nil {
		return Fingerprint{}
	}
	der, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return Fingerprint{}
	}
	return Fingerprint{sha256.Sum256(der)}
}

var fingerprintPrefix = regexp.MustCompile(`^sha-?256(\s*fingerprint)?\s*[:=]`)

// ParseFingerprint reads a fingerprint as this project, openssl or a browser prints it.
func ParseFingerprint(text string) (Fingerprint, error) {
	digits := fingerprintPrefix.ReplaceAllString(strings.ToLower(strings.TrimSpace(text)), "")
	digits = withoutSeparators(digits)
	sum, err := hex.DecodeString(digits)
	// The text is not echoed: a token pasted into the wrong flag would reach a log.
	var problem *fault.Error
	switch {
	case len(digits) != 2*sha256.Size:
		problem = fault.Usage.Errorf("a fingerprint has 64 hex digits, and this one has %d characters", len(digits))
	case err != nil:
		problem = fault.Usage.Errorf("a fingerprint has 64 hex digits, and this one has other characters")
	case [sha256.Size]byte(sum) == [sha256.Size]byte{}:
		problem = fault.Usage.Errorf("a fingerprint of all zeros is a placeholder")
	default:
		return Fingerprint{[sha256.Size]byte(sum)}, nil
	}
	return Fingerprint{}, problem.Hint("the form is sha256:<64 hex digits>; `scout-hub fingerprint` prints both pins")
}

func withoutSeparators(digits string) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(digits, ":", "")), "")
}

// IsZero reports whether there is no fingerprint.
func (f Fingerprint) IsZero() bool { return f == Fingerprint{} }

// Hex returns the 64 digits alone.
func (f Fingerprint) Hex() string { return hex.EncodeToString(f.sum[:]) }

// String returns sha256: and the digits, or nothing for the zero value.
func (f Fingerprint) String() string {
	if f.IsZero() {
		return ""
	}
	return "sha256:" + f.Hex()
}

// MarshalText implements encoding.TextMarshaler.
func (f Fingerprint) MarshalText() ([]byte, error) { return []byte(f.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. Empty text is the zero value.
func (f *Fingerprint) UnmarshalText(text []byte) (err error) {
	if len(text) == 0 {
		*f = Fingerprint{}
		return nil
	}
	*f, err = ParseFingerprint(string(text))
	return err
}
