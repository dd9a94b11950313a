package policy

import (
	"crypto"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/pki"
)

// Course is the former name of Progress.
//
// Deprecated: Use Progress.
//
//go:fix inline
type Course = Progress

// Admit is the former name of CheckUpdate.
//
// Deprecated: Use CheckUpdate.
//
//go:fix inline
func Admit(held, offered Policy, domain spiffeid.TrustDomain, now time.Time) error {
	return CheckUpdate(held, offered, domain, now)
}

// SucceedCA is the former name of NewCASuccession.
//
// Deprecated: Use NewCASuccession.
//
//go:fix inline
func SucceedCA(old, next pki.Fingerprint, signer crypto.Signer) (Succession, error) {
	return NewCASuccession(old, next, signer)
}

// SucceedSigner is the former name of NewSignerSuccession.
//
// Deprecated: Use NewSignerSuccession.
//
//go:fix inline
func SucceedSigner(next crypto.PublicKey, signer crypto.Signer) (Succession, error) {
	return NewSignerSuccession(next, signer)
}
