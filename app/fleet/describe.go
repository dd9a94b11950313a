package fleet

import (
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

// How much of an agent's past Show gives. The audit log has the rest.
const (
	shownCertificates = 10
	shownEvents       = 50
)

// Flag is something about an agent that an operator should look into.
type Flag string

// CloneSuspected says that two hosts seem to share the identity.
const CloneSuspected Flag = "clone_suspected"

// Evidence is how the Hub knows where an agent's key is.
type Evidence string

// The Hub has either a TPM's proof or the host's word.
const (
	Attested Evidence = "attested"
	Reported Evidence = "reported"
)

// Agent is an agent as operators see it.
type Agent struct {
	ID identity.AgentID `json:"agent_id"`
	identity.Profile
	SPIFFEID  string          `json:"spiffe_id"`
	Status    lineage.Status  `json:"status"`
	Flags     []Flag          `json:"flags"`
	Connected bool            `json:"connected"`
	Serial    pki.Serial      `json:"serial"`
	NotAfter  time.Time       `json:"not_after"`
	CA        pki.Fingerprint `json:"ca_fingerprint"`

	EnrolledAt time.Time `json:"enrolled_at"`
	LastSeen   time.Time `json:"last_seen"`
	RevokedAt  time.Time `json:"revoked_at,omitzero"`

	KeyStore string      `json:"key_store"`
	Evidence Evidence    `json:"key_store_evidence"`
	Chip     attest.Chip `json:"ek_hash,omitzero"`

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
	// Certificates are the latest, newest first. History is the latest too, but oldest first.
	Certificates []Certificate `json:"certificates"`
	History      []audit.Event `json:"history"`
}

func (s *Service) describe(member ports.RegistryEntry) Agent {
	beat := member.Sighting.Heartbeat
	agent := Agent{
		ID: member.ID, Profile: member.Profile, Status: member.Status(s.Now()), Flags: []Flag{},
		SPIFFEID:  identity.AgentURI(s.Authority.TrustDomain(), member.Segment, member.ID).String(),
		Connected: !member.IsRevoked() && s.Bus.Connected(member.ID),
		Serial:    member.Current.Serial, NotAfter: member.Current.NotAfter.UTC(), CA: member.Current.CA,
		EnrolledAt: member.EnrolledAt.UTC(), LastSeen: member.LastSeen().UTC(), RevokedAt: member.RevokedAt.UTC(),
		KeyStore: beat.KeyStore, Evidence: Reported, Chip: member.Chip,
		Version: beat.Version, PolicyVersion: beat.PolicyVersion, Warnings: append([]message.Warning{}, beat.Warnings...),
	}
	agent.Labels = identity.Labels{} // never null in JSON
	maps.Copy(agent.Labels, member.Labels)
	if member.CloneSuspected {
		agent.Flags = append(agent.Flags, CloneSuspected)
	}
	if !member.Chip.IsZero() {
		agent.KeyStore, agent.Evidence = "tpm", Attested
	}
	return agent
}

// Show returns an agent's record, reports, certificates and history.
func (s *Service) Show(ctx context.Context, idOrName string) (AgentDetails, error) {
	member, err := s.Resolve(ctx, idOrName)
	if err != nil {
		return AgentDetails{}, err
	}
	reports, err := s.Store.Reports(ctx, member.ID)
	if err != nil {
		return AgentDetails{}, err
	}
	certs, err := s.Store.Certificates(ctx, member.ID, shownCertificates)
	if err != nil {
		return AgentDetails{}, err
	}
	dossier := AgentDetails{Agent: s.describe(member), Reports: append([]ports.Report{}, reports...), Certificates: []Certificate{}}
	for _, cert := range certs {
		dossier.Certificates = append(dossier.Certificates, Certificate{
			Serial: cert.Serial, State: cert.State, CA: cert.CA,
			IssuedAt: cert.IssuedAt.UTC(), NotAfter: cert.NotAfter.UTC(), EndedAt: cert.EndedAt.UTC(),
		})
	}
	dossier.History, err = first(s.Store.Events(ctx, audit.Filter{Agent: member.ID, Limit: shownEvents}), shownEvents)
	return dossier, err
}
