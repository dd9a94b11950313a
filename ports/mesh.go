package ports

import (
	"context"

	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
)

// Credentials names what connections rely on. It holds no secret.
type Credentials struct {
	Agents []identity.AgentID `json:"agents,omitempty"`
	// Certificates are hosts' certificates. An announcement lists the revoked ones here, and the others in Retired.
	Certificates    []pki.Serial      `json:"certificates,omitempty"`
	Retired         []pki.Serial      `json:"retired,omitempty"`
	HubCertificates []pki.Serial      `json:"hub_certificates,omitempty"`
	CAs             []pki.Fingerprint `json:"cas,omitempty"`
	Logins          []account.LoginID `json:"logins,omitempty"`
}

// Mesh carries messages that only Hubs can send or read. A message may be lost.
type Mesh interface {
	// Ask has one Hub that can use the database check the credentials.
	Ask(held Credentials) error
	// Announce tells every Hub, this one too, of credentials that have ended.
	Announce(ended Credentials) error
	// StandBy leaves this Hub's share of heartbeats, reports and checks to the other Hubs, or takes it back. While
	// every Hub stands by, they still get the heartbeats and reports.
	StandBy(on bool) error
}

// RevokedAgents finds revoked agents.
type RevokedAgents interface {
	// RevokedAmong returns those of the agents that are revoked or pruned.
	RevokedAmong(ctx context.Context, ids []identity.AgentID) ([]identity.AgentID, error)
}
