package ports

import (
	"cmp"
	"context"
	"crypto/x509"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
)

// RevocationStatus is what OCSP needs to know of a certificate, a Scout's or a Hub's.
type RevocationStatus struct {
	CA pki.Fingerprint
	// RevokedAt is zero unless it is revoked. A retired certificate is not revoked.
	RevokedAt time.Time
	IsHub     bool
}

// MaxRevocations is the length at which a CRL is full. It is then about 3.5 MB, which a Hub signs and a Scout
// fetches within seconds.
const MaxRevocations = 100_000

// Revocations keeps the Hubs' own certificates, and says what is revoked.
type Revocations interface {
	AddHubCertificate(ctx context.Context, cert *x509.Certificate, ca pki.Fingerprint) error
	// RevokeHubCertificate fails with ErrNotFound. It uses the event's time, unless already revoked.
	RevokeHubCertificate(ctx context.Context, serial pki.Serial, event audit.Event) error
	// Standing fails with ErrNotFound.
	Standing(ctx context.Context, serial pki.Serial) (RevocationStatus, error)
	// Revoked lists a CA's revoked certificates, Scouts' and Hubs', that have not expired by a time.
	// Past MaxRevocations it may leave out older certificates of the agents that have very many.
	Revoked(ctx context.Context, ca pki.Fingerprint, now time.Time) ([]pki.Revocation, error)
}

// WorkloadCensus tells what depends on a workload CA.
type WorkloadCensus interface {
	// CountWorkloadCertificates counts those of a CA that are neither expired nor revoked, and says when the last expires.
	CountWorkloadCertificates(ctx context.Context, ca pki.Fingerprint, now time.Time) (count int, last time.Time, err error)
}

// NodeID names one Hub process's data directory.
type NodeID string

// FeatureLevel says which features a Hub knows. The first release has level 0.
type FeatureLevel int

// Node is what a Hub tells the others of itself. SeenAt is by its own clock.
type Node struct {
	ID     NodeID    `json:"id"`
	Name   string    `json:"name"`
	SeenAt time.Time `json:"seen_at"`
	// Keys are the signing keys that it can sign with.
	Keys []pki.Fingerprint `json:"keys"`
	// Serials are those of the certificates that it serves.
	Serials      []pki.Serial `json:"serials"`
	FeatureLevel FeatureLevel `json:"feature_level"`
	// Warnings stood when it was last seen.
	Warnings []message.Warning `json:"warnings,omitempty"`
}

// String names the Hub for an operator.
func (n Node) String() string { return cmp.Or(n.Name, string(n.ID)) }

// Nodes keeps the latest announcement of each Hub that shares the database.
type Nodes interface {
	Announce(ctx context.Context, node Node) error
	// Leave removes a Hub that is stopping.
	Leave(ctx context.Context, id NodeID) error
	Nodes(ctx context.Context) ([]Node, error)
}

// DeadNodes removes Hubs that stopped without leaving.
type DeadNodes interface {
	// RemoveNode does nothing if the Hub has announced itself since node was read.
	RemoveNode(ctx context.Context, node Node) error
}

// KeyRing keeps one Hub's key files, by the fingerprint of the public key.
// Private keys never enter the database.
type KeyRing interface {
	// Load fails with ErrNotFound.
	Load(key pki.Fingerprint) (KeyRef, error)
	// Save is durable when it returns.
	Save(key pki.Fingerprint, ref KeyRef) error
	Held() ([]pki.Fingerprint, error)
	// Owner marks the keys that this Hub makes in a token.
	Owner() KeyOwner
}
