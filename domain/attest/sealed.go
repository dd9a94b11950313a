package attest

import (
	"crypto"
	"crypto/x509"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/pki"
)

// sealedKey returns the key that the host claims to have sealed, and the Name of the sealed object. The answer shows
// that whoever asks for this key holds the chip. No TPM can show what is sealed, or that no copy was kept.
func sealedKey(e Evidence) (crypto.PublicKey, []byte, error) {
	public, err := tpm2.Unmarshal[tpm2.TPMTPublic](e.KeyPublic)
	if err != nil || public.Type != tpm2.TPMAlgKeyedHash || !public.ObjectAttributes.FixedTPM || !public.ObjectAttributes.FixedParent {
		return nil, nil, refuse("the key is not sealed to one TPM").Hint("enroll with --key-store 'tpm:?mode=sealed'")
	}
	key, keyErr := x509.ParsePKIXPublicKey(e.SealedKey)
	name, nameErr := tpm2.ObjectName(public)
	if keyErr != nil || nameErr != nil || pki.KeyFingerprint(key).IsZero() {
		return nil, nil, refuse("the sealed key is malformed")
	}
	return key, name.Buffer, nil
}

// ErrSealed refuses a sealed key where one made inside the TPM is required.
var ErrSealed error = refuse("a sealed key was not made inside a TPM").
	Hint(makeInside + "; a chip without P-384 needs a new identity, from a token made with --allow-sealed")

// ChipNamedBy returns the TPM that a host's certificate names, if any, and whether its key is only sealed by it.
func ChipNamedBy(cert *x509.Certificate) (chip Chip, sealed bool) {
	if hash := pki.SealingChip(cert); hash != "" {
		chip, _ = ParseChip(hash)
		return chip, true
	}
	chip, _ = ParseChip(cert.Subject.SerialNumber) // zero unless the key was attested
	return chip, false
}
