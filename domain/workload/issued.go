package workload

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
)

// Issued is the Hub's record of a workload's certificate.
type Issued struct {
	Serial  pki.Serial
	Agent   identity.AgentID
	Name    Name
	Content Digest
	// Rules is the version of the rules that it was issued under.
	Rules              int64
	CA                 pki.Fingerprint
	IssuedAt, NotAfter time.Time
}

// Digest tells identities apart. A certificate is withdrawn once its host has no identity with its digest.
type Digest string

// Digest covers the callers too, since those who had the identity may have kept its key.
func (i Identity) Digest() Digest {
	encoded, _ := json.Marshal(i) // text always encodes
	sum := sha256.Sum256(encoded)
	return Digest(hex.EncodeToString(sum[:16]))
}

// Lost names the identities that are gone or different afterwards.
func Lost(before, after []Identity) (names []Name) {
	for _, had := range before {
		if !slices.ContainsFunc(after, func(has Identity) bool { return has.Name == had.Name && has.Digest() == had.Digest() }) {
			names = append(names, had.Name)
		}
	}
	return names
}

// Key returns the key of the request's CSR, which must be of the wanted type. All else in the CSR is ignored.
func (r CertificateRequest) Key(wanted KeyType) (*ecdsa.PublicKey, error) {
	if wanted == P384 {
		return pki.RequestedKey([]byte(r.CSR), elliptic.P384())
	}
	return pki.RequestedKey([]byte(r.CSR), elliptic.P256())
}

const maxAudiences, maxAudience = 16, 1024

// CheckAudience keeps a token small enough for an HTTP header.
func (r TokenRequest) CheckAudience() error {
	if len(r.Audience) == 0 || len(r.Audience) > maxAudiences || slices.ContainsFunc(r.Audience, func(a string) bool { return a == "" || len(a) > maxAudience }) {
		return fault.Usage.Errorf("a token needs 1 to %d audiences, each of 1 to %d bytes", maxAudiences, maxAudience).
			Code(fault.Malformed).Hint("name the service that will verify the token")
	}
	return nil
}

// Held counts the certificates that a host was given for one identity, and that are neither expired nor revoked.
type Held struct {
	Count  int
	Latest time.Time
}

const (
	// FreeCertificates is ten times what a host holds that renews on time.
	FreeCertificates = 32
	maxWait          = time.Hour
)

// Wait is how long the next certificate must wait. It is never refused for good, because the Hub
// cannot know whether the host has lost the others.
func (h Held) Wait(life time.Duration, now time.Time) time.Duration {
	over := time.Duration(min(h.Count-FreeCertificates+1, 1000))
	if over <= 0 {
		return 0
	}
	wait := min(over*over*time.Second, life/FreeCertificates, maxWait)
	return max(0, min(wait, wait-now.Sub(h.Latest)))
}
