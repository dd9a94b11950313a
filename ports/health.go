package ports

import (
	"context"
	"time"
)

// DatabaseClock reads the clock of the database's machine. For a file, that is this machine.
type DatabaseClock interface {
	Now(ctx context.Context) (time.Time, error)
}
