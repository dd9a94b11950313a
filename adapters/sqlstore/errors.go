package sqlstore

import (
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"modernc.org/sqlite"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

var errClosed = errors.New("the Hub is stopping")

// explain gives an error its kind and hint, unless it has a kind already.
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
	return fault.Unreachable.Errorf("%s is %w: %w", d.name, ports.ErrUnavailable, oneLine{err}).Code(fault.Unavailable).Hint("%s", d.hint)
}

// oneLine prints an error on one line, without repeats. pgx gives an indented line to each address
// that it tries, once with TLS and once without.
type oneLine struct{ error }

func (e oneLine) Unwrap() error { return e.error }

func (e oneLine) Error() string {
	var lines []string
	for line := range strings.Lines(e.error.Error()) {
		if line = strings.TrimSpace(line); !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return strings.ReplaceAll(strings.Join(lines, "; "), ":; ", ": ")
}

func (d *database) full(err error) error {
	return fault.LocalState.Errorf("the disk of %s is full: %w", d.name, err).Code(fault.Unavailable).
		Hint("free some space, and try again; nothing is lost")
}

func (d *database) damaged(err error) error {
	return fault.LocalState.Errorf("%s is damaged, or is not a Hub's: %w", d.name, err).
		Hint("bring a backup into an empty directory with `scout-hub restore`")
}

// rejected is the error of a statement that would fail again, though the database works.
func (d *database) rejected(err error) error {
	return fault.Internal.Errorf("%s rejected a statement: %w", d.name, err)
}
