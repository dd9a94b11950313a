package sqlstore

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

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
	err := s.transactLocked(ctx, s.lockWrite, func(tx *transaction) error {
		var all []statement
		for _, w := range batch {
			if w.refused = s.explain(w.ctx.Err()); w.refused == nil {
				all = append(all, w.statements...)
			}
		}
		err := s.explain(tx.pipeline(all))
		if err != nil && fault.KindOf(err) == fault.Internal {
			again = batch
		}
		return err
	})
	if again == nil {
		s.answer(batch, err)
	}
	return again
}

func (tx *transaction) pipeline(statements []statement) error {
	var batch pgx.Batch
	for _, next := range statements {
		batch.Queue(tx.dialect.Replace(next.query), next.args...).Exec(func(result pgconn.CommandTag) error {
			if next.ifNoRow != nil && result.RowsAffected() == 0 {
				return errNoRow
			}
			return nil
		})
	}
	if err := tx.ctx.Err(); err != nil { // database/sql is then ending the transaction, and closing the connection
		return err
	}
	return tx.conn.Raw(func(conn any) error { return conn.(*stdlib.Conn).Conn().SendBatch(tx.ctx, &batch).Close() })
}
