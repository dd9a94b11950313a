package ports

import (
	"context"
	"errors"
	"time"
)

// DatabaseClock reads the clock of the database's machine. For a file, that is this machine.
type DatabaseClock interface {
	Now(ctx context.Context) (time.Time, error)
}

// DatabaseProbe finds out whether a database can be read and written. It changes nothing that others see.
type DatabaseProbe interface {
	// Probe wraps one of the errors below if it knows the cause. After a probe that got no answer, the
	// store's other calls fail at once, until a later probe gets one.
	Probe(ctx context.Context) error
}

// The causes for which a database may fail.
var (
	ErrDiskFull = errors.New("the database's disk is full")
	ErrReadOnly = errors.New("the database is read-only")
	// ErrStalled means that the database can be read, and that writes do not finish.
	ErrStalled = errors.New("the database's writes do not finish")
	ErrDamaged = errors.New("the database is damaged")
	// ErrReplaced means that the files that the Hub has open are not the ones that a restart would open.
	ErrReplaced = errors.New("the database was deleted or replaced")
	ErrPooler   = errors.New("the database is behind a pooler in transaction mode")
)
