package sqlstore

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cyphers.example/scout/domain/fault"
)

var errNoRow = fault.Internal.Errorf("a statement changed no row")

// commitPipelined sends a batch's statements in one round trip, since every Hub's writers wait meanwhile. If one
// write is refused or rejected, it stores none and returns the batch, to be run statement by statement.
func (s *Store) commitPipelined(batch []*write) (again []*write) {
	if slices.ContainsFunc(batch, func(w *write) bool { return w.statements == nil }) {
		return batch
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := s.writer.Conn(ctx)
	if err != nil {
		s.answer(batch, false, s.explain(err))
		return nil
	}
	defer conn.Close()
	stopWatching := s.watchHolder(ctx)
	defer stopWatching()
	var changed bool
	// The transaction is pgx's. One of database/sql can close the connection under Raw, which then panics.
	err = conn.Raw(func(raw any) error {
		return pgx.BeginTxFunc(ctx, raw.(pooledConn).pgx(), pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) (err error) {
			if _, err := tx.Exec(ctx, s.lockWrite); err != nil {
				return err
			}
			stopWatching()
			if changed, err = s.pipeline(ctx, tx, batch); err != nil && fault.KindOf(err) == fault.Internal {
				again = batch
			}
			return err
		})
	})
	if again == nil {
		s.answer(batch, changed, s.explain(err))
	}
	return again
}

func (s *Store) pipeline(ctx context.Context, tx pgx.Tx, batch []*write) (changed bool, err error) {
	var queue pgx.Batch
	for _, w := range batch {
		if w.refused = s.explain(w.ctx.Err()); w.refused != nil {
			continue
		}
		for _, next := range w.statements {
			queue.Queue(s.dialect.Replace(next.query), next.args...).Exec(func(result pgconn.CommandTag) error {
				if result.RowsAffected() > 0 {
					changed = true
				} else if next.ifNoRow != nil {
					return errNoRow
				}
				return nil
			})
		}
	}
	err = tx.SendBatch(ctx, &queue).Close()
	return changed, s.explain(err)
}
