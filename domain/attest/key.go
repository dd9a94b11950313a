package attest

import (
	"crypto"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/pki"
)

const makeInside = "enroll with --key-store tpm, which makes the key inside the chip"

// residentKey returns the key and the Name of a public area, if the key was made in a TPM and cannot leave it. The
// attributes can be trusted because the Name is a hash of the area, and a TPM decrypts a challenge only for an
// object with that Name.
func residentKey(area []byte) (crypto.PublicKey, []byte, error) {
	public, err := tpm2.Unmarshal[tpm2.TPMTPublic](area)
	if err != nil {
		return nil, nil, refuse("the key's public area is malformed")
	}
	switch has := public.ObjectAttributes; {
	case public.Type == tpm2.TPMAlgKeyedHash:
		return nil, nil, refuse("a sealed key was made outside the TPM").Hint(makeInside)
	case public.Type != tpm2.TPMAlgECC || !has.SignEncrypt:
		return nil, nil, refuse("the key is not an ECDSA signing key").Hint(makeInside)
	case !has.SensitiveDataOrigin:
		return nil, nil, refuse("the key was made outside the TPM").Hint(makeInside)
	case !has.FixedTPM || !has.FixedParent:
		return nil, nil, refuse("the key was imported into the TPM, or can be copied out of it").Hint(makeInside)
	case public.NameAlg != tpm2.TPMAlgSHA256 && public.NameAlg != tpm2.TPMAlgSHA384:
		return nil, nil, refuse("the key's name is not a SHA-256 or SHA-384 hash").Hint(makeInside)
	}
	key, keyErr := tpm2.Pub(*public)
	name, nameErr := tpm2.ObjectName(public)
	if keyErr != nil || nameErr != nil || pki.KeyFingerprint(key).IsZero() {
		return nil, nil, refuse("the key's public area is malformed")
	}
	return key, name.Buffer, nil
}
