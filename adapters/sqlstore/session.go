package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
)

// session is one connection with its prepared statements, for one goroutine at a time.
// It connects when it is first used, and again after a disconnect.
type session struct {
	*database
	// ctx bounds the present operation.
	ctx      context.Context
	conn     *sql.Conn
	prepared map[string]*sql.Stmt
}

func (d *database) newSession() *session {
	return &session{database: d, prepared: map[string]*sql.Stmt{}}
}

// bound starts an operation of a few quick statements. SQLite's need no watching, which
// would cost two goroutines each: they wait only for a lock, and that has its own limit.
func (s *session) bound(ctx context.Context) context.CancelFunc {
	if s.embedded {
		s.ctx = context.Background()
		return func() {}
	}
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithTimeout(ctx, patience)
	return cancel
}

func (s *session) connect() (err error) {
	if s.conn == nil {
		s.conn, err = s.db.Conn(s.ctx)
	}
	return err
}

// disconnect also rolls back.
func (s *session) disconnect() {
	if s.conn == nil {
		return
	}
	for _, statement := range s.prepared {
		_ = statement.Close()
	}
	clear(s.prepared)
	_ = s.conn.Close()
	s.conn = nil
}

// redial runs something that is safe to repeat, and repeats it if an old connection
// fails, as each will once after the server has restarted.
func (s *session) redial(do func() error) error {
	old := s.conn != nil && !s.embedded
	err := do()
	if err != nil && old && s.ctx.Err() == nil {
		s.disconnect()
		return do()
	}
	return err
}

// rollback ends a transaction that failed, if that has not ended it.
func (s *session) rollback() {
	if s.embedded && s.conn != nil {
		// Opening the file anew needs disk space, and lack of it may be what failed.
		_, _ = s.conn.ExecContext(context.Background(), "ROLLBACK")
		return
	}
	s.disconnect()
}

// script runs statements that take no arguments, as they are written.
func (s *session) script(statements string) error {
	if err := s.connect(); err != nil {
		return err
	}
	_, err := s.conn.ExecContext(s.ctx, statements)
	return err
}

// transact commits what do does, unless that fails. It never repeats a commit.
func (s *session) transact(begin string, do func() error) error {
	err := s.redial(func() error { return s.script(begin) })
	if err == nil {
		err = do()
	}
	if err == nil {
		err = s.script("COMMIT")
	}
	if err != nil {
		s.rollback()
	}
	return err
}

func (s *session) prepare(query string) (*sql.Stmt, error) {
	if statement := s.prepared[query]; statement != nil {
		return statement, nil
	}
	if err := s.connect(); err != nil {
		return nil, err
	}
	statement, err := s.conn.PrepareContext(s.ctx, s.reword.Replace(query))
	if err == nil {
		s.prepared[query] = statement
	}
	return statement, err
}

func (s *session) exec(query string, args ...any) error {
	_, err := s.affect(query, args...)
	return err
}

// affect returns how many rows the statement changed.
func (s *session) affect(query string, args ...any) (int64, error) {
	statement, err := s.prepare(query)
	if err != nil {
		return 0, err
	}
	result, err := statement.ExecContext(s.ctx, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// each calls visit for every row.
func (s *session) each(visit func(*sql.Rows) error, query string, args ...any) error {
	statement, err := s.prepare(query)
	if err != nil {
		return err
	}
	rows, err := statement.QueryContext(s.ctx, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := visit(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// fields lists where each column of a row goes in a T.
type fields[T any] func(*T) []any

func itself[T any](value *T) []any { return []any{value} }

// collect returns a query's rows.
func collect[T any](s *session, into fields[T], query string, args ...any) (all []T, err error) {
	var row, zero T
	var targets []any
	err = s.each(func(rows *sql.Rows) error {
		if targets == nil {
			targets = into(&row)
		}
		row = zero
		if err := rows.Scan(targets...); err != nil {
			return cmp.Or(rows.Err(), s.damaged(err))
		}
		all = append(all, row)
		return nil
	}, query, args...)
	return all, err
}

// number returns the answer to a query that always has one.
func (s *session) number(query string, args ...any) (n int64, err error) {
	err = s.each(func(rows *sql.Rows) error { return rows.Scan(&n) }, query, args...)
	return n, err
}
