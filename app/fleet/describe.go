package fleet

import (
	"cmp"
	"context"
	"maps"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Show returns this much of an agent's history. The audit log has the rest.
const (
	shownCertificates = 10
	shownEvents       = 50
)

// Flag is something about an agent that an operator should look into.
type Flag = lineage.Flag

// Evidence is how the Hub knows where an agent's key is.
type Evidence string

// The key store is either proved by a TPM or reported by the host. ChipOnly lies between: the host proved
// that it holds the TPM, and its key is sealed.
const (
	Attested Evidence = "attested"
	ChipOnly Evidence = "chip_only"
	Reported Evidence = "reported"
)

// Agent is an agent as operators see it.
type Agent struct {
	ID identity.AgentID `json:"agent_id"`
	identity.Profile
	// Assigned is the part of the profile that a token or an operator set. The host only reported the rest.
	Assigned lineage.Binding `json:"assigned"`
	// Joined is set for an agent that joined by a rule.
	Joined lineage.Joined `json:"joined,omitzero"`

	SPIFFEID  string          `json:"spiffe_id"`
	Status    lineage.Status  `json:"status"`
	Flags     []Flag          `json:"flags"`
	Connected bool            `json:"connected"`
	Serial    pki.Serial      `json:"serial"`
	NotAfter  time.Time       `json:"not_after"`
	CA        pki.Fingerprint `json:"ca_fingerprint"`

	// Attention has the gravest concern first. Stranded says why the host cannot come back unaided, if it cannot.
	Attention []Concern `json:"attention"`
	Stranded  string    `json:"stranded,omitempty"`

	EnrolledAt time.Time `json:"enrolled_at"`
	LastSeen   time.Time `json:"last_seen"`
	RevokedAt  time.Time `json:"revoked_at,omitzero"`

	KeyStore string      `json:"key_store"`
	Evidence Evidence    `json:"key_store_evidence"`
	Chip     attest.Chip `json:"ek_hash,omitzero"`
	// PCRs is the selection that the host reports its key to be bound to.
	PCRs attest.PCRs `json:"pcrs,omitzero"`

	// These are from its latest heartbeat.
	Version       string            `json:"version"`
	PolicyVersion int64             `json:"policy_version"`
	Warnings      []message.Warning `json:"warnings"`
}

// Certificate is one of an agent's certificates.
type Certificate struct {
	Serial   pki.Serial      `json:"serial"`
	State    lineage.State   `json:"state"`
	CA       pki.Fingerprint `json:"ca_fingerprint"`
	IssuedAt time.Time       `json:"issued_at"`
	NotAfter time.Time       `json:"not_after"`
	EndedAt  time.Time       `json:"ended_at,omitzero"`
}

// AgentDetails is all that the Hub knows of one agent.
type AgentDetails struct {
	Agent
	Reports []ports.Report `json:"reports"`
	// Certificates has the latest certificates, newest first. History has the latest events, oldest first.
	Certificates []Certificate `json:"certificates"`
	History      []audit.Event `json:"history"`
}

func (s *Service) describe(entry ports.RegistryEntry) Agent {
	beat := entry.Sighting.Heartbeat
	agent := Agent{
		ID: entry.ID, Profile: entry.Profile, Status: entry.Status(s.Now()), Flags: append([]Flag{}, entry.Flags()...),
		SPIFFEID:  identity.AgentURI(s.Authority.TrustDomain(), entry.Segment, entry.ID).String(),
		Connected: s.Bus.Connected(entry.ID),
		Serial:    entry.Current.Serial, NotAfter: entry.Current.NotAfter.UTC(), CA: entry.Current.CA,
		EnrolledAt: entry.EnrolledAt.UTC(), LastSeen: entry.LastSeen().UTC(), RevokedAt: entry.RevokedAt.UTC(),
		KeyStore: beat.KeyStore, Evidence: Reported, Chip: entry.Chip, PCRs: entry.PCRSelection(),
		Version: beat.Version, PolicyVersion: beat.PolicyVersion, Warnings: append([]message.Warning{}, beat.Warnings...),
	}
	agent.Attention, agent.Stranded = s.concerns(entry, s.Now())
	agent.Assigned, agent.Joined = entry.Bound, entry.Joined
	agent.Location = cmp.Or(entry.Assignment.Location, entry.Location) // the first release stores the reported one
	agent.Labels = identity.Labels{}                                   // never null in JSON
	maps.Copy(agent.Labels, entry.Labels)
	if entry.KeyMadeInTPM() {
		agent.KeyStore, agent.Evidence = string(ports.TPMKey), Attested
	} else if !entry.Chip.IsZero() {
		agent.KeyStore, agent.Evidence = string(ports.SealedKey), ChipOnly
	}
	return agent
}

// Show returns an agent's record, reports, certificates and history.
func (s *Service) Show(ctx context.Context, idOrName string) (AgentDetails, error) {
	entry, err := s.Resolve(ctx, idOrName)
	if err != nil {
		return AgentDetails{}, err
	}
	reports, err := s.Store.Reports(ctx, entry.ID)
	if err != nil {
		return AgentDetails{}, err
	}
	certs, err := s.Store.Certificates(ctx, entry.ID, shownCertificates)
	if err != nil {
		return AgentDetails{}, err
	}
	details := AgentDetails{Agent: s.describe(entry), Reports: append([]ports.Report{}, reports...), Certificates: []Certificate{}}
	for _, cert := range certs {
		details.Certificates = append(details.Certificates, Certificate{
			Serial: cert.Serial, State: cert.State, CA: cert.CA,
			IssuedAt: cert.IssuedAt.UTC(), NotAfter: cert.NotAfter.UTC(), EndedAt: cert.EndedAt.UTC(),
		})
	}
	details.History, err = first(s.Store.Events(ctx, audit.Filter{Agent: entry.ID, Limit: shownEvents}), shownEvents)
	return details, err
}
