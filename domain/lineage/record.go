package lineage

import (
	"crypto/x509"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
)

// Agent is the Hub's record of one host.
type Agent struct {
	ID identity.AgentID
	// Revision counts the record's changes. It is 0 for an agent that is not stored.
	Revision int64
	identity.Profile
	// Bound is what its enrollment token and operators assigned. No rotation changes it.
	Bound      Binding
	Assignment Assignment
	Joined     Joined
	// Chip is the TPM that each of its keys must be proven to be in, if any.
	Chip attest.Chip
	// Sealed says that Chip only seals its current key. It ends, for good, once a key made inside is used.
	Sealed bool
	// PCRs is the selection that the host reported with its latest request.
	PCRs attest.PCRs
	// Return is its request to come back by its TPM, if any. See Waiting.
	Return *ReturnRequest
	// Current is the active certificate or, until one is used, the newest candidate.
	Current Summary
	// Highest is the highest generation issued or adopted. Floor is the highest adopted, recovered
	// or deleted one: no unknown certificate at or below it is adopted.
	Highest, Floor pki.Generation

	EnrolledAt time.Time
	// SeenAt is when the host last caused a change. Heartbeats are stored separately.
	SeenAt         time.Time
	RevokedAt      time.Time
	CloneSuspected bool
	// ContactAt is when the enrollment port last saw a joined or waiting host, to the minute, if that caused no change.
	ContactAt time.Time
	// OtherFlags are its flags beside CloneSuspected, in order.
	OtherFlags []Flag
	// Pruned is set once only the agent's id is kept, which blocks adoption.
	Pruned bool
}

// Status says whether an agent can connect.
type Status string

// The statuses.
const (
	StatusActive  Status = "active"
	StatusExpired Status = "expired"
	StatusRevoked Status = "revoked"
)

// Status returns the agent's status at a time.
func (a Agent) Status(now time.Time) Status {
	switch {
	case a.IsRevoked():
		return StatusRevoked
	case now.After(a.Current.NotAfter):
		return StatusExpired
	}
	return StatusActive
}

// IsRevoked reports whether the agent was revoked or pruned.
func (a Agent) IsRevoked() bool { return a.Pruned || !a.RevokedAt.IsZero() }

// State is a certificate's place in its agent's lineage.
type State string

// The states. Active and Candidate are the live ones.
const (
	Candidate State = "candidate" // issued, and not yet used
	Active    State = "active"
	Retired   State = "retired" // another was used after it
	Revoked   State = "revoked" // listed in the CRL
)

// Summary identifies a certificate.
type Summary struct {
	Serial pki.Serial
	CA     pki.Fingerprint
	identity.Validity
}

// Certificate is the Hub's record of a certificate that it issued to a Scout.
type Certificate struct {
	Summary
	DER []byte
	// Key and Token identify the request, so that a repeat of it gets the same answer.
	// An adopted certificate has no Token.
	Key   pki.Fingerprint
	Token Digest

	State    State
	IssuedAt time.Time
	// EndedAt is when it was retired or revoked.
	EndedAt time.Time
}

func newCertificate(cert *x509.Certificate, ca pki.Fingerprint, state State, now time.Time) Certificate {
	return Certificate{
		Summary: Summary{Serial: pki.SerialOf(cert), CA: ca, Validity: pki.ValidityOf(cert)},
		DER:     cert.Raw, Key: pki.KeyFingerprint(cert.PublicKey), State: state, IssuedAt: now,
	}
}

// Live reports whether the certificate is active or a candidate.
func (c Certificate) Live() bool { return c.State == Active || c.State == Candidate }

// Change is what one transaction does to one agent, in the order of these fields.
type Change struct {
	// Spend, if set, is a token to use once. The change fails if it is revoked or used up.
	Spend Digest
	// Claim, if set, is the new agent's instance. The change fails if any agent has it.
	Claim Instance
	// Agent is the record as it is to be. The change fails unless its Revision is still the stored one.
	Agent Agent
	// RevokeAt, if set, revokes every stored certificate of the agent, retired ones too. Every Hub learns of it
	// through the change counter.
	RevokeAt time.Time
	// VoidRecovery revokes the agent's recovery tokens.
	VoidRecovery bool
	// Assigned says that its assignments changed. Every Hub learns of it through the change counter.
	Assigned bool
	// Workloads, if its time is set, revokes certificates that the new assignments take away.
	Workloads WorkloadRevocation
	// Moved are stored certificates with a new State and EndedAt. Added are new.
	Moved, Added []Certificate
	Events       []audit.Event
}
