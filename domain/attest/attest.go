// Package attest checks a TPM's proof that a key was made inside it. The proof is credential activation of the
// identity key: the Hub encrypts a secret that only that TPM, holding that key, can decrypt. Checking it needs no
// device.
package attest

// Evidence is what a host sends to ask for a challenge.
type Evidence struct {
	// EKCertificates is the endorsement certificate, then any intermediates, as DER.
	EKCertificates [][]byte `json:"ek_certificates"`
	// KeyPublic is the identity key's TPMT_PUBLIC.
	KeyPublic []byte `json:"key_public"`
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
