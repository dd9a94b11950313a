package ports

import (
	"context"
	"encoding/json"
	"iter"
	"slices"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
)

// LastHeartbeat is an agent's latest heartbeat.
type LastHeartbeat struct {
	Agent     identity.AgentID
	At        time.Time
	Heartbeat message.Heartbeat
}

// RegistryEntry is an agent with its latest heartbeat, which is zero if it never sent one.
type RegistryEntry struct {
	lineage.Agent
	Sighting LastHeartbeat
}

// PCRSelection is the latest that the host reported for its key, on either port.
func (e RegistryEntry) PCRSelection() attest.PCRs {
	if beat := e.Sighting; beat.Heartbeat.PCRs != 0 && !beat.At.Before(e.SeenAt) {
		return beat.Heartbeat.PCRs
	}
	return e.PCRs
}

// LastSeen is when the host was last heard from, on either port.
func (e RegistryEntry) LastSeen() time.Time {
	return slices.MaxFunc([]time.Time{e.SeenAt, e.ContactAt, e.Sighting.At}, time.Time.Compare)
}

// AgentFilter selects agents. A zero field matches all.
type AgentFilter struct {
	ID      identity.AgentID
	Name    string
	Segment identity.Segment
	Labels  identity.Labels
	// CA matches the issuer of the current certificate.
	CA pki.Fingerprint
	// UnseenSince matches agents whose LastSeen is before it.
	UnseenSince time.Time
	JoinRule    lineage.JoinRule
}

// AgentCounts counts agents. All but ByStatus leave out the revoked.
type AgentCounts struct {
	ByStatus map[lineage.Status]int
	// ByCA counts by the issuer of the current certificate.
	ByCA map[pki.Fingerprint]int
	// Overdue agents should have tried to rotate by now.
	Overdue int
	Silent  int
	// Flagged agents have the clone flag. ByFlag counts the other flags.
	Flagged int
	ByFlag  map[lineage.Flag]int
}

// Registry answers queries about many agents. It leaves out pruned ones.
type Registry interface {
	// Members lists agents by id. It reads in pages, so a slow caller blocks nobody.
	Members(ctx context.Context, filter AgentFilter) iter.Seq2[RegistryEntry, error]
	// Certificates lists the newest of an agent's certificates, newest first.
	Certificates(ctx context.Context, id identity.AgentID, limit int) ([]lineage.Certificate, error)
	// Ended returns those of the certificates that are retired or revoked.
	Ended(ctx context.Context, serials []pki.Serial) ([]lineage.Certificate, error)
	// Census counts the agents. Those whose LastSeen is before silentSince are silent.
	Census(ctx context.Context, now, silentSince time.Time) (AgentCounts, error)
	// Prune revokes and forgets those of the agents that are still unseen since a time, and returns them. It keeps
	// their ids, and what the CRL needs of their unexpired certificates. It revokes their recovery tokens and
	// records the event for each, all at the event's time.
	Prune(ctx context.Context, ids []identity.AgentID, unseenSince time.Time, event audit.Event) ([]identity.AgentID, error)
}

// Report is the latest JSON that a host sent of one kind.
type Report struct {
	Kind identity.ReportKind `json:"kind"`
	At   time.Time           `json:"received_at"`
	Body json.RawMessage     `json:"body"`
}

// MaxReportKinds is how many kinds of report an agent may have.
const MaxReportKinds = 32

// HostMessages keeps what hosts send over NATS. It drops what comes from an agent that is unknown or revoked.
type HostMessages interface {
	// Sight stores each agent's latest heartbeat.
	Sight(ctx context.Context, heartbeats []LastHeartbeat) error
	// PutReport refuses a kind past MaxReportKinds with the code fault.TooLarge.
	PutReport(ctx context.Context, agent identity.AgentID, report Report) error
	// Reports lists an agent's reports by kind.
	Reports(ctx context.Context, agent identity.AgentID) ([]Report, error)
}
