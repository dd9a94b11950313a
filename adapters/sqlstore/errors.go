package sqlstore

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"modernc.org/sqlite"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

var (
	errClosed   = errors.New("the Hub is stopping")
	errNoAnswer = errors.New("it does not answer")
)

// caused is an error that also matches its cause in package ports, without printing it.
type caused struct {
	error
	cause error
}

func because(cause, err error) error { return caused{err, cause} }

func (e caused) Unwrap() []error { return []error{e.error, e.cause} }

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
	switch {
	case known != nil:
		return d.condition.note(known)
	case errors.Is(err, pgconn.ErrReadOnlyConnection):
		return d.readOnly(err)
	case d.sockets == nil:
	case errors.Is(err, context.DeadlineExceeded) || pgconn.Timeout(err):
		return d.noAnswer()
	case errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, driver.ErrBadConn):
		return d.unavailable(err, "the connection ended without an answer").Hint("%s", frozenHint)
	}
	return fault.Unreachable.Errorf("%s is %w: %w", d.name, ports.ErrUnavailable, oneLine{err}).Code(fault.Unavailable).Hint("%s", d.hint)
}

func (d *database) unavailable(err error, why string) *fault.Error {
	return fault.Unreachable.Errorf("%s is %w: %s: %w", d.name, ports.ErrUnavailable, why, oneLine{err}).Code(fault.Unavailable)
}

const frozenHint = "check that it is running and is not frozen or overloaded, and that no firewall or pooler drops its traffic"

func (d *database) noAnswer() error {
	return fault.Unreachable.Errorf("%s is %w: %w", d.name, ports.ErrUnavailable, errNoAnswer).Code(fault.Unavailable).Hint("%s", frozenHint)
}

func (d *database) stalled() error {
	return because(ports.ErrStalled, fault.Unreachable.Errorf("%s is %w: it is locked or stalled, and no write has finished for %s",
		d.name, ports.ErrUnavailable, probeTimeout).Code(fault.Unavailable).Hint("%s", d.stallHint))
}

func (d *database) readOnly(err error) error {
	return because(ports.ErrReadOnly, d.unavailable(err, "it is read-only").
		Hint("promote a standby, or name the primary in the URL too: postgres://USER:PASSWORD@HOST1,HOST2/DATABASE"))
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
	return because(ports.ErrDiskFull, fault.LocalState.Errorf("the disk of %s is full: %w", d.name, err).Code(fault.Unavailable).
		Hint("free some space, and try again; nothing is lost"))
}

func (d *database) damaged(err error) error {
	return fault.LocalState.Errorf("%s is damaged, or is not a Hub's: %w", d.name, err).
		Hint("bring a backup into an empty directory with `scout-hub restore`")
}

// rejected is the error of a statement that would fail again, though the database works.
func (d *database) rejected(err error) error {
	return fault.Internal.Errorf("%s rejected a statement: %w", d.name, err)
}
