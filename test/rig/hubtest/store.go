package hubtest

import (
	"context"
	"sync/atomic"
	"time"

	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Store is the real database. A test can fail or hold up the calls that a host's requests make.
type Store struct {
	*sqlstore.Store
	// AfterFamily runs once, after the next read of an agent's record.
	AfterFamily atomic.Pointer[func()]
	// BeforeRevoked runs once, before the next read of a revocation list.
	BeforeRevoked atomic.Pointer[func()]
	BeforeReport  atomic.Pointer[func(identity.AgentID)]

	readErr, writeErr atomic.Pointer[error]
}

// Fail sets the errors of reads and of writes. With nil they work again.
func (s *Store) Fail(reads, writes error) {
	s.readErr.Store(&reads)
	s.writeErr.Store(&writes)
}

func load(p *atomic.Pointer[error]) error {
	if err := p.Load(); err != nil {
		return *err
	}
	return nil
}

// Family is a read.
func (s *Store) Family(ctx context.Context, id identity.AgentID, presented pki.Serial) (lineage.AgentRecord, error) {
	if err := load(&s.readErr); err != nil {
		return lineage.AgentRecord{}, err
	}
	record, err := s.Store.Family(ctx, id, presented)
	if hook := s.AfterFamily.Swap(nil); hook != nil {
		(*hook)()
	}
	return record, err
}

// Ended is a read.
func (s *Store) Ended(ctx context.Context, serials []pki.Serial) ([]lineage.Certificate, error) {
	if err := load(&s.readErr); err != nil {
		return nil, err
	}
	return s.Store.Ended(ctx, serials)
}

// Revoked can be held up.
func (s *Store) Revoked(ctx context.Context, ca pki.Fingerprint, now time.Time) ([]pki.Revocation, error) {
	if hook := s.BeforeRevoked.Swap(nil); hook != nil {
		(*hook)()
	}
	return s.Store.Revoked(ctx, ca, now)
}

// Commit is a write.
func (s *Store) Commit(ctx context.Context, change lineage.Change) error {
	if err := load(&s.writeErr); err != nil {
		return err
	}
	return s.Store.Commit(ctx, change)
}

// PutReport is a write.
func (s *Store) PutReport(ctx context.Context, agent identity.AgentID, report ports.Report) error {
	if hook := s.BeforeReport.Load(); hook != nil {
		(*hook)(agent)
	}
	if err := load(&s.writeErr); err != nil {
		return err
	}
	return s.Store.PutReport(ctx, agent, report)
}
