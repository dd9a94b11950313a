package policy

import (
	"crypto"
	"crypto/x509"
	"encoding/json"
	"errors"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
)

const receiptType = "assignment_receipt"

// Receipt is all that was assigned to an agent at one time. Its host keeps it for a Hub that is restored from an
// earlier backup. Its date is the assignment's version, whenever it was signed.
type Receipt struct {
	Agent    identity.AgentID `json:"agent_id"`
	Assigned lineage.Binding  `json:"assigned"`
	lineage.Assignment
}

// SignedReceipt is a receipt as a compact JWS.
type SignedReceipt string

// receiptPayload has no "format" and no "succession", so no release reads it as a policy or a succession.
type receiptPayload struct {
	Type string `json:"type"`
	Receipt
	// Key is the signer's, as SubjectPublicKeyInfo DER.
	Key []byte `json:"key"`
}

// Sign signs the receipt with a P-384 key.
func (r Receipt) Sign(signer crypto.Signer) (SignedReceipt, error) {
	key, err := x509.MarshalPKIXPublicKey(signer.Public())
	if err != nil {
		return "", err
	}
	compact, err := signJSON(receiptPayload{receiptType, r, key}, signer)
	return SignedReceipt(compact), err
}

// Verify checks a receipt against the key that it carries, and returns that key's fingerprint.
// The caller must compare it with a pin.
func (s SignedReceipt) Verify() (receipt Receipt, signer pki.Fingerprint, err error) {
	signature, err := parseJWS(string(s))
	if err != nil {
		return receipt, signer, err
	}
	var payload receiptPayload
	if err := json.Unmarshal(signature.UnsafePayloadWithoutVerification(), &payload); err != nil {
		return receipt, signer, err
	}
	if payload.Type != receiptType {
		return receipt, signer, errors.New("not a receipt")
	}
	key, err := x509.ParsePKIXPublicKey(payload.Key)
	if err != nil {
		return receipt, signer, err
	}
	if _, err := signature.Verify(key); err != nil {
		return receipt, signer, err
	}
	return payload.Receipt, pki.KeyFingerprint(key), nil
}
