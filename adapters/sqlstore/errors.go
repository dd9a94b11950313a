package sqlstore

import (
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
	"modernc.org/sqlite"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

var errClosed = errors.New("the Hub is stopping")

// explain gives an error its kind, unless it has one.
func (d *database) explain(err error) error {
	if _, explained := errors.AsType[*fault.Error](err); explained || err == nil {
		return err
	}
	var known error
	if cause, ok := errors.AsType[*sqlite.Error](err); ok {
		known = d.explainSQLite(cause)
	} else if cause, ok := errors.AsType[*pgconn.PgError](err); ok {
		known = d.explainPostgres(cause)
	}
	if known != nil {
		return known
	}
	hint := "check that it is running and can be reached; the Hub reconnects by itself"
	if d.embedded {
		hint = "try again; if it lasts, look for a slow disk or another program that has the file locked"
	}
	return fault.Unreachable.Errorf("%s is %w: %w", d.name, ports.ErrUnavailable, err).Code(fault.Unavailable).Hint("%s", hint)
}

func (d *database) full(err error) error {
	return fault.LocalState.Errorf("the disk of %s is full: %w", d.name, err).Code(fault.Unavailable).
		Hint("free some space; nothing is lost, and the Hub carries on by itself")
}

func (d *database) damaged(err error) error {
	return fault.LocalState.Errorf("%s is damaged, or is not a Hub's: %w", d.name, err).
		Hint("bring a backup into an empty directory with `scout-hub restore`")
}

// rejected is for a statement that would fail again, while others would not.
func (d *database) rejected(err error) error {
	return fault.Internal.Errorf("%s rejected a statement: %w", d.name, err)
}
