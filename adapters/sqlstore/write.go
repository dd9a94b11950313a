package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"cyphers.example/scout/domain/fault"
)

const (
	maxBatch = 128
	// crowdedPace is the least time from one commit to the next while writes overlap. A sync costs
	// more CPU than the rows in it, and a fast disk would otherwise get one for nearly every write.
	crowdedPace = 20 * time.Millisecond
)

// write is one caller's part of a transaction.
type write struct {
	ctx      context.Context
	deadline time.Time
	// apply may run again, after a rollback.
	apply   func(*session) error
	verdict error
	done    chan error
}

// refusal is how a write says no, having changed nothing. The rest of its batch goes on.
type refusal struct{ error }

// write returns once apply's work is durable. If the caller gives up first, it may yet be stored.
func (s *Store) write(ctx context.Context, apply func(*session) error) error {
	w := &write{ctx: ctx, deadline: time.Now().Add(patience), apply: apply, done: make(chan error, 1)}
	limit := time.NewTimer(patience)
	defer limit.Stop()
	for queue := s.writes; ; queue = nil {
		select {
		case queue <- w:
		case err := <-w.done:
			return err
		case <-ctx.Done():
			return s.explain(ctx.Err())
		case <-limit.C:
			return s.explain(context.DeadlineExceeded)
		case <-s.stopped:
			if len(w.done) > 0 {
				return <-w.done
			}
			return s.explain(errClosed)
		}
	}
}

// commitWrites runs until Close. What queues up during one commit makes the next batch.
// A caller that has the store to itself never waits.
func (s *Store) commitWrites(writer *session) {
	defer close(s.stopped)
	defer writer.disconnect()
	for {
		select {
		case <-s.closing:
			return
		case first := <-s.writes:
			batch := []*write{first}
			for len(batch) < maxBatch && len(s.writes) > 0 {
				batch = append(batch, <-s.writes)
			}
			began, crowded := time.Now(), len(batch) > 1 && len(batch) < maxBatch
			for len(batch) > 0 {
				batch = writer.commit(batch)
			}
			if crowded {
				time.Sleep(crowdedPace - time.Since(began))
			}
		}
	}
}

// commit answers a batch. If one write spoils the transaction, it answers that one and returns the others.
func (s *session) commit(batch []*write) (again []*write) {
	defer s.bound(context.Background())()
	culprit := -1
	err := s.explain(s.transact(s.beginWrite, func() error {
		for i, w := range batch {
			if err := w.run(s); err != nil {
				culprit = i
				return err
			}
		}
		return nil
	}))
	if culprit >= 0 && fault.KindOf(err) == fault.Internal {
		batch[culprit].done <- err
		return slices.Delete(batch, culprit, culprit+1)
	}
	for _, w := range batch {
		// A refusal may rest on a write before it, so it too counts only once that is stored.
		w.done <- cmp.Or(err, w.verdict)
	}
	return nil
}

func (w *write) run(tx *session) error {
	if w.verdict = tx.explain(w.ctx.Err()); w.verdict != nil {
		return nil //nolint:nilerr // it is the verdict on this write alone, and the batch goes on
	}
	if time.Now().After(w.deadline) {
		w.verdict = tx.explain(context.DeadlineExceeded)
		return nil
	}
	err := w.apply(tx)
	if refused, ok := errors.AsType[refusal](err); ok {
		w.verdict = refused.error
		return nil
	}
	return err
}

// execOrRefuse refuses with otherwise if the statement changes no row.
func (s *session) execOrRefuse(otherwise error, change statement) error {
	changed, err := s.affect(change.query, change.args...)
	if err == nil && changed == 0 {
		return refusal{otherwise}
	}
	return err
}

// statement is SQL with its arguments.
type statement struct {
	query string
	args  []any
}

func do(query string, args ...any) statement { return statement{query, args} }

func (s *session) execAll(statements ...statement) error {
	for _, next := range statements {
		if err := s.exec(next.query, next.args...); err != nil {
			return err
		}
	}
	return nil
}

// writeAll is write for statements that cannot be refused.
func (s *Store) writeAll(ctx context.Context, statements ...statement) error {
	if len(statements) == 0 {
		return nil
	}
	return s.write(ctx, func(tx *session) error { return tx.execAll(statements...) })
}

// writeIf is write for statements that count only if the first changes a row.
func (s *Store) writeIf(ctx context.Context, first statement, otherwise error, rest ...statement) error {
	return s.write(ctx, func(tx *session) error {
		if err := tx.execOrRefuse(otherwise, first); err != nil {
			return err
		}
		return tx.execAll(rest...)
	})
}
