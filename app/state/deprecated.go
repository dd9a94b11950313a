package state

import (
	"context"
	"time"

	"cyphers.example/scout/app/auditlog"
	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/app/records"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Refusals is the former name of auditlog.Refusals.
//
// Deprecated: Use auditlog.Refusals.
//
//go:fix inline
type Refusals = auditlog.Refusals

// NewRefusals is the former name of auditlog.NewRefusals.
//
// Deprecated: Use auditlog.NewRefusals.
//
//go:fix inline
func NewRefusals(store ports.Audit) *auditlog.Refusals { return auditlog.NewRefusals(store) }

// Decide is the former name of records.Decide.
//
// Deprecated: Use records.Decide.
//
//go:fix inline
func Decide(ctx context.Context, store ports.AgentRecords, id identity.AgentID, presented pki.Serial, decide func(*lineage.AgentRecord) error) error {
	return records.Decide(ctx, store, id, presented, decide)
}

// DecideFrom is the former name of records.DecideFrom.
//
// Deprecated: Use records.DecideFrom.
//
//go:fix inline
func DecideFrom(ctx context.Context, store ports.AgentRecords, record lineage.AgentRecord, presented pki.Serial, decide func(*lineage.AgentRecord) error) error {
	return records.DecideFrom(ctx, store, record, presented, decide)
}

// Every is the former name of periodic.Every.
//
// Deprecated: Use periodic.Every.
//
//go:fix inline
func Every(ctx context.Context, interval time.Duration, work func()) {
	periodic.Every(ctx, interval, work)
}

// Away is the former name of Unreachable.
//
// Deprecated: Use Unreachable.
//
//go:fix inline
func (w *Watch) Away() bool { return w.Unreachable() }
