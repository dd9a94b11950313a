package ports

import (
	"context"
	"iter"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
)

// RetentionLead is how far ahead of the retention clock a Hub's own clock is believed. It covers the time between
// two advances, and a restart.
const RetentionLead = 2 * time.Minute

// RetentionTime gives the time by which a Hub measures the age of whatever it deletes.
type RetentionTime interface {
	// RetentionTime returns now, or the retention clock plus RetentionLead if that is earlier.
	RetentionTime(ctx context.Context, now time.Time) (time.Time, error)
}

// Retention keeps the retention clock, a stored time that all Hubs advance as they run, and deletes by age.
// Each deletion is tallied under the given event, whose count is then the number of rows.
type Retention interface {
	RetentionTime
	AgentRecords
	// RetentionClock reads the clock. One that has never run starts at the first audit event, or else at now.
	RetentionClock(ctx context.Context, now time.Time) (time.Time, error)
	// AdvanceRetentionClock fails with ErrConflict unless the clock stands at from.
	AdvanceRetentionClock(ctx context.Context, from, to time.Time) error
	// DeleteEvents deletes the audit events from before a time. It does not count those with the event's action.
	DeleteEvents(ctx context.Context, before time.Time, event audit.Event) error
	// DeleteHubCertificates deletes the Hubs' certificates that expired before a time.
	DeleteHubCertificates(ctx context.Context, before time.Time, event audit.Event) error
	// ExpiredCertificates lists the agents' certificates that expired before a time, and were retired or revoked
	// at least lineage.Overlap before it.
	ExpiredCertificates(ctx context.Context, before time.Time) iter.Seq2[ExpiredCertificate, error]
	// DeleteCertificates stores each agent's Floor and deletes its certificates, in one transaction. It skips an
	// agent whose Revision is not the stored one.
	DeleteCertificates(ctx context.Context, deletions []CertificateDeletion, event audit.Event) error
}

// ExpiredCertificate names a certificate that has ended and expired.
type ExpiredCertificate struct {
	Agent  identity.AgentID
	Serial pki.Serial
}

// CertificateDeletion is an agent, with a Floor that keeps these certificates of it from being adopted.
type CertificateDeletion struct {
	Agent   lineage.Agent
	Serials []pki.Serial
}

// CertificateCounts counts an agent's certificates.
type CertificateCounts interface {
	// CountUnexpired counts those in any state that have not expired by a time, and stops at the limit.
	CountUnexpired(ctx context.Context, id identity.AgentID, now time.Time, limit int) (int, error)
}
