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

// step is a succession whose signature is good. Whether its signer counts is still open.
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

// open checks a succession against the key that it carries.
func (s Succession) open() (step, error) {
	signature, err := parseJWS(string(s))
	if err != nil {
		return step{}, err
	}
	var said statement
	if err := json.Unmarshal(signature.UnsafePayloadWithoutVerification(), &said); err != nil {
		return step{}, err
	}
	key, err := x509.ParsePKIXPublicKey(said.SignerKey)
	if err != nil {
		return step{}, err
	}
	if _, err := signature.Verify(key); err != nil {
		return step{}, err
	}
	opened := step{of: said.Of, old: said.Old, new: said.New, signer: pki.KeyFingerprint(key)}
	newKey, _ := x509.ParsePKIXPublicKey(said.NewKey) // without one, its fingerprint is zero
	wellFormed := said.Of == ofCA ||
		said.Of == ofSigner && said.Old == opened.signer && said.New == pki.KeyFingerprint(newKey)
	if !wellFormed || said.Old.IsZero() || said.New.IsZero() {
		return step{}, errors.New("not a succession")
	}
	return opened, nil
}
