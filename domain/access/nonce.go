package access

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"time"

	"cyphers.example/scout/domain/pki"
)

// NonceParts are what the code flow's nonce is hashed from. The secret makes the token useless to someone who only sees
// it. The host and the pin make it useless at another deployment, to the Hub that is given the secret.
type NonceParts struct {
	Secret string `json:"secret"`
	// Host and Pin are what the client verified the Hub by. Pin is zero if it used a CA file.
	Host string          `json:"host"`
	Pin  pki.Fingerprint `json:"ca_fingerprint,omitzero"`
}

// Nonce is empty for the zero value, as in the device flow.
func (p NonceParts) Nonce() string {
	if p == (NonceParts{}) {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "scout sso nonce %x %s %s", p.Host, p.Pin.Hex(), p.Secret)))
}

// CheckServer refuses unless the client would have trusted a server with this chain.
func (p NonceParts) CheckServer(served []*x509.Certificate, now time.Time) error {
	switch {
	case p == NonceParts{},
		len(served) > 0 && p.Pin.IsZero() && served[0].VerifyHostname(p.Host) == nil,
		len(served) > 0 && !p.Pin.IsZero() && pki.VerifyAdmin(served, p.Pin, p.Host, now) == nil:
		return nil
	}
	return Refusal("the token is from a login to another Hub, at %.80q", p.Host)
}
