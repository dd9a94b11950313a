package attest

import (
	"crypto"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
)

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
