package auditlog

import (
	"context"
	"iter"
	"log/slog"
	"time"

	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

const (
	pollInterval = 250 * time.Millisecond
	// retellInterval bounds how often each Hub gives one refusal a new id.
	retellInterval = 10 * time.Second
)

// Log reads the audit log in the order of its ids, which is the same on every Hub.
type Log struct{ Store ports.EventLog }

// Between lists the events after one id and before another. A before of 0 is no bound.
func (l Log) Between(ctx context.Context, filter audit.Filter, after, before audit.ID) iter.Seq2[audit.Event, error] {
	newest, err := l.newest(ctx, after)
	if err != nil {
		return func(yield func(audit.Event, error) bool) { yield(audit.Event{}, err) }
	}
	if before > 0 {
		newest = min(newest, before-1)
	}
	return l.Store.EventsBetween(ctx, filter, after, newest)
}

// newest refuses an id that the log has not reached. A follower would otherwise wait in silence while events pass.
func (l Log) newest(ctx context.Context, after audit.ID) (audit.ID, error) {
	newest, err := l.Store.NewestEvent(ctx)
	if err == nil && after > newest {
		err = fault.Usage.Errorf("the audit log ends at the id %d, and has not reached %d", newest, after).Code(fault.Conflict).
			Hint("the id is another deployment's, or the database has lost its last writes; go on with --since")
	}
	return newest, err
}

// Follow tells of each event after an id, as it comes, until ctx ends or there is an error. The filter's limit applies
// to those that are there already. caughtUp gets the id up to which all are told, whenever the log has no more.
func (l Log) Follow(ctx context.Context, filter audit.Filter, after audit.ID, tell func(audit.Event) error, caughtUp func(audit.ID) error) error {
	for {
		newest, err := l.newest(ctx, after)
		if err != nil {
			return err
		}
		if newest > after {
			for event, err := range l.Store.EventsBetween(ctx, filter, after, newest) {
				if err == nil {
					err = tell(event)
				}
				if err != nil {
					return err
				}
			}
		}
		after, filter.Limit = newest, 0
		if err := caughtUp(after); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

// Run gives new ids to the refusals whose counts have grown, until ctx ends.
func (l Log) Run(ctx context.Context) {
	periodic.Every(ctx, retellInterval, func() {
		if err := l.Store.RetellEvents(ctx); err != nil {
			slog.Debug("cannot give repeated refusals new ids yet", "error", err)
		}
	})
}
