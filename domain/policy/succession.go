package policy

import (
	"crypto"
	"crypto/x509"
	"encoding/json"
	"errors"

	"cyphers.example/scout/domain/pki"
)

// Succession is a compact JWS by which a policy signer names the next CA, or the next
// signer. It never expires, so that a host that was off for long can still follow it.
type Succession string

type subject string

const (
	ofCA     subject = "ca"
	ofSigner subject = "signer"
)

// statement is a succession's payload. Keys are SubjectPublicKeyInfo DER.
type statement struct {
	Of        subject         `json:"succession"`
	Old       pki.Fingerprint `json:"old"`
	New       pki.Fingerprint `json:"new"`
	SignerKey []byte          `json:"signer_key"`
	NewKey    []byte          `json:"new_key,omitempty"`
}

// step is a succession whose signature is good. Its signer is not yet known to be trusted.
type step struct {
	of       subject
	old, new pki.Fingerprint
	signer   pki.Fingerprint
}

// NewCASuccession states that one CA follows another.
func NewCASuccession(old, next pki.Fingerprint, signer crypto.Signer) (Succession, error) {
	return statement{Of: ofCA, Old: old, New: next}.sign(signer)
}

// NewSignerSuccession states that a key follows the signer.
func NewSignerSuccession(next crypto.PublicKey, signer crypto.Signer) (Succession, error) {
	der, err := x509.MarshalPKIXPublicKey(next)
	if err != nil {
		return "", err
	}
	return statement{Of: ofSigner, Old: pki.KeyFingerprint(signer.Public()), New: pki.KeyFingerprint(next), NewKey: der}.sign(signer)
}

func (s statement) sign(signer crypto.Signer) (_ Succession, err error) {
	if s.SignerKey, err = x509.MarshalPKIXPublicKey(signer.Public()); err != nil {
		return "", err
	}
	compact, err := signJSON(s, signer)
	return Succession(compact), err
}

// verify checks a succession against the key that it carries.
func (s Succession) verify() (step, error) {
	signature, err := parseJWS(string(s))
	if err != nil {
		return step{}, err
	}
	var payload statement
	if err := json.Unmarshal(signature.UnsafePayloadWithoutVerification(), &payload); err != nil {
		return step{}, err
	}
	key, err := x509.ParsePKIXPublicKey(payload.SignerKey)
	if err != nil {
		return step{}, err
	}
	if _, err := signature.Verify(key); err != nil {
		return step{}, err
	}
	verified := step{of: payload.Of, old: payload.Old, new: payload.New, signer: pki.KeyFingerprint(key)}
	newKey, _ := x509.ParsePKIXPublicKey(payload.NewKey) // without one, its fingerprint is zero
	wellFormed := payload.Of == ofCA ||
		payload.Of == ofSigner && payload.Old == verified.signer && payload.New == pki.KeyFingerprint(newKey)
	if !wellFormed || payload.Old.IsZero() || payload.New.IsZero() {
		return step{}, errors.New("not a succession")
	}
	return verified, nil
}
