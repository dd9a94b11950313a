package sqlstore

import (
	"context"
	"database/sql"
)

// transaction runs this package's SQL in one sql.Tx.
type transaction struct {
	*database
	ctx context.Context
	sql *sql.Tx
	// wrote is set once a statement has changed a row.
	wrote bool
}

// The isolation levels matter only to PostgreSQL. A writer must see what was committed while it waited for the lock.
var (
	readWrite = &sql.TxOptions{Isolation: sql.LevelReadCommitted}
	snapshot  = &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true}
)

// transact runs lock, if any, and then work, and commits unless either fails. It never repeats a commit.
func (d *database) transact(ctx context.Context, db *sql.DB, options *sql.TxOptions, lock string, work func(*transaction) error) error {
	// The files are checked before a write, so that a refused one changes nothing, and after it, so that none is lost.
	checkFiles := d.checkFiles
	if options.ReadOnly {
		checkFiles = func() error { return nil }
	}
	if err := checkFiles(); err != nil {
		return err
	}
	begun, err := db.BeginTx(ctx, options)
	if err != nil {
		return d.explain(err)
	}
	defer func() { _ = begun.Rollback() }() // does nothing after a commit
	tx := &transaction{database: d, ctx: ctx, sql: begun}
	if lock != "" {
		_, err = tx.run(do(lock))
	}
	if err == nil {
		err = work(tx)
	}
	if err == nil {
		err = begun.Commit()
	}
	if err == nil {
		err = checkFiles()
	}
	return d.explain(err)
}

func (tx *transaction) exec(query string, args ...any) error {
	return tx.execAll(do(query, args...))
}

// execAll runs statements in order, and stops at the first that fails.
func (tx *transaction) execAll(statements ...statement) error {
	for _, next := range statements {
		rows, err := tx.changed(next)
		if err != nil {
			return err
		}
		if rows == 0 && next.ifNoRow != nil {
			return next.ifNoRow
		}
	}
	return nil
}

// changed runs a statement, and returns how many rows it changed.
func (tx *transaction) changed(s statement) (int64, error) {
	result, err := tx.run(s)
	if err != nil {
		return 0, err
	}
	rows, err := result.RowsAffected()
	tx.wrote = tx.wrote || rows > 0
	return rows, err
}

func (tx *transaction) run(s statement) (sql.Result, error) {
	if s.prepared != nil {
		return tx.sql.StmtContext(tx.ctx, s.prepared).ExecContext(tx.ctx, s.args...)
	}
	return tx.sql.ExecContext(tx.ctx, tx.dialect.Replace(s.query), s.args...)
}

func (tx *transaction) query(query string, args ...any) (*sql.Rows, error) {
	return tx.sql.QueryContext(tx.ctx, tx.dialect.Replace(query), args...)
}

// number returns the result of a query that always has one row.
func (tx *transaction) number(query string, args ...any) (n int64, err error) {
	err = tx.sql.QueryRowContext(tx.ctx, tx.dialect.Replace(query), args...).Scan(&n)
	return n, err
}

// statement is SQL with its arguments.
type statement struct {
	query    string
	args     []any
	prepared *sql.Stmt
	// ifNoRow, if set, is the statement's error when it changes no row.
	ifNoRow error
}

func do(query string, args ...any) statement { return statement{query: query, args: args} }

// orRefuse makes the write fail with err if the statement changes no row. No statement before it may have changed anything.
func (s statement) orRefuse(err error) statement {
	s.ifNoRow = refusal{err}
	return s
}
