package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"cyphers.example/scout/domain/fault"
)

const (
	maxBatch = 128
	// commitInterval is the least time between commits while writes overlap. A sync costs more CPU
	// than the rows in it, and a fast disk would otherwise sync for nearly every write.
	commitInterval = 20 * time.Millisecond
)

// write is one caller's part of a transaction.
type write struct {
	ctx context.Context
	// apply may run again after a rollback.
	apply func(*transaction) error
	// statements are all that apply runs, if they are known in advance.
	statements []statement
	refused    error
	done       chan error
}

// refusal is the error of a write that changed nothing, so the rest of its batch can be committed.
type refusal struct{ error }

// write returns once apply's work is durable. If the caller gives up first, the work may still be stored.
func (s *Store) write(ctx context.Context, apply func(*transaction) error) error {
	return s.submit(ctx, &write{apply: apply})
}

func (s *Store) submit(ctx context.Context, w *write) error {
	_, err := pass(ctx, &s.condition.writes, func(ctx context.Context) (struct{}, error) { return struct{}{}, s.enqueue(ctx, w) })
	return err
}

// enqueue is submit without its gate and its timeout.
func (s *Store) enqueue(ctx context.Context, w *write) error {
	w.ctx, w.done = ctx, make(chan error, 1)
	for queue := s.writes; ; queue = nil {
		select {
		case queue <- w:
		case err := <-w.done:
			return err
		case <-ctx.Done():
			return s.explain(ctx.Err())
		case <-s.stopped:
			if len(w.done) > 0 {
				return <-w.done
			}
			return s.explain(errClosed)
		}
	}
}

// writeAll is write for statements that are known in advance. It prepares them, so their text must be fixed.
func (s *Store) writeAll(ctx context.Context, statements ...statement) (err error) {
	if len(statements) == 0 {
		return nil
	}
	for i := range statements {
		statements[i].prepared, err = pass(ctx, &s.condition.writes, func(ctx context.Context) (*sql.Stmt, error) {
			return s.prepare(ctx, s.writer, statements[i].query)
		})
		if err != nil {
			return err
		}
	}
	return s.submit(ctx, &write{statements: statements, apply: func(tx *transaction) error { return tx.execAll(statements...) }})
}

// commitWrites runs until ctx ends. The writes that queue up during one commit form the next batch.
// A lone writer never waits.
func (s *Store) commitWrites(ctx context.Context) {
	defer close(s.stopped)
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-s.writes:
			batch := []*write{first}
			for len(batch) < maxBatch && len(s.writes) > 0 {
				batch = append(batch, <-s.writes)
			}
			began, overlapping := time.Now(), len(batch) > 1 && len(batch) < maxBatch
			if s.sockets != nil {
				batch = s.commitPipelined(batch)
			}
			for len(batch) > 0 {
				batch = s.commit(batch)
			}
			if overlapping {
				time.Sleep(commitInterval - time.Since(began))
			}
		}
	}
}

// commit stores a batch and answers its callers. If the database rejects one write, commit answers
// only that one, and returns the others to be tried again.
func (s *Store) commit(batch []*write) (again []*write) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	failed, changed := -1, false
	err := s.transactLocked(ctx, s.lockWrite, func(tx *transaction) error {
		for i, w := range batch {
			if w.refused = s.explain(w.ctx.Err()); w.refused != nil {
				continue
			}
			err := w.apply(tx)
			if refused, ok := errors.AsType[refusal](err); ok {
				w.refused = refused.error
			} else if err != nil {
				failed = i
				return err
			}
		}
		changed = tx.wrote
		return nil
	})
	if failed >= 0 && fault.KindOf(err) == fault.Internal {
		batch[failed].done <- err
		return slices.Delete(batch, failed, failed+1)
	}
	s.answer(batch, changed, err)
	return nil
}

// answer tells the callers how their transaction ended.
func (s *Store) answer(batch []*write, changed bool, err error) {
	// A commit that changed nothing waits for no disk or standby, so it does not show that writes work.
	if changed && err == nil {
		s.condition.commits.Add(1)
	}
	for _, w := range batch {
		// A refusal may depend on an earlier write of the batch, so it counts only if the commit succeeded.
		w.done <- cmp.Or(err, w.refused)
	}
}
