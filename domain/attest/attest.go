// Package attest checks a TPM's proof that a key was made inside it, or that the host with a sealed key holds it. The
// proof is credential activation of the identity key: the Hub encrypts a secret that only that TPM, holding that key,
// can decrypt. Checking it needs no device.
package attest

import (
	"crypto"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/pki"
)

// Evidence is what a host sends to ask for a challenge.
type Evidence struct {
	// EKCertificates is the endorsement certificate, then any intermediates, as DER.
	EKCertificates [][]byte `json:"ek_certificates"`
	// KeyPublic is the identity key's TPMT_PUBLIC.
	KeyPublic []byte `json:"key_public"`
	// EKPublic is the endorsement key's SubjectPublicKeyInfo. It counts only if there are no certificates.
	EKPublic []byte `json:"ek_public,omitempty"`
	// SealedKey is the SubjectPublicKeyInfo of a sealed identity key. KeyPublic is then that of the sealed object.
	SealedKey []byte `json:"sealed_key,omitempty"`
}

// Challenge is a secret that only the TPM and key in the evidence can decrypt.
type Challenge struct {
	Credential      []byte `json:"credential"`
	EncryptedSecret []byte `json:"encrypted_secret"`
	// Ticket goes back with the answer, so that the Hub keeps no state between the two.
	Ticket string `json:"ticket"`
}

// Proof is an answered challenge, in the form that fits an HTTP header.
type Proof string

// Sealed reports whether the proof is for a sealed key. It can be trusted once Verify has passed the proof.
func (p Proof) Sealed() bool {
	t, _ := p.ticket()
	return t.sealed
}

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
		return nil, nil, ErrSealed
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
