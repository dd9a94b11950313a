package upkeep

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

// catchUp is the retention clock's top speed. It makes up for a day without any Hub in four days.
const catchUp = 1.25

// retentionClock advances the stored time by which ages are measured. It follows the Hub's clock, but no faster
// than the time that this Hub has seen pass, so a clock that is far ahead deletes next to nothing.
//
// A Hub counts only the time since it last saw the stored value change. So a restart gains nothing, and several
// Hubs together are no faster than one.
type retentionClock struct {
	store    ports.Retention
	database ports.DatabaseClock
	now      func() time.Time

	value time.Time
	// seenAt is by the monotonic clock.
	seenAt time.Time
	behind bool
}

func (c *retentionClock) advance(ctx context.Context) error {
	now, err := c.earlierClock(ctx)
	if err != nil {
		return err
	}
	stored, err := c.store.RetentionClock(ctx, now)
	if err != nil {
		return err
	}
	if !stored.Equal(c.value) {
		c.value, c.seenAt = stored, time.Now()
		return nil
	}
	at := time.Now()
	next := stored.Add(min(now.Sub(stored), time.Duration(catchUp*float64(at.Sub(c.seenAt))))).Truncate(time.Millisecond)
	c.logLag(now.Sub(next))
	if !next.After(stored) {
		c.seenAt = at // time in which the clock stood still cannot be spent later
		return nil
	}
	if err = c.store.AdvanceRetentionClock(ctx, stored, next); err == nil {
		c.value, c.seenAt = next, at
	} else if errors.Is(err, ports.ErrConflict) {
		return nil // another Hub has counted this time
	}
	return err
}

// earlierClock is this Hub's time, or the database's if that is earlier.
func (c *retentionClock) earlierClock(ctx context.Context) (time.Time, error) {
	if c.database == nil {
		return c.now().Round(0), nil
	}
	theirs, err := c.database.Now(ctx)
	if ours := c.now().Round(0); ours.Before(theirs) {
		return ours, err
	}
	return theirs, err
}

func (c *retentionClock) logLag(lag time.Duration) {
	if lag > time.Hour && !c.behind {
		slog.Warn("deletion by age is behind this Hub's clock", "by", span.Span(lag.Truncate(time.Minute)),
			"hint", "check the clock; after a time without any Hub, or a restore, it catches up by itself")
	}
	c.behind = lag > time.Hour
}
