// Package auditlog writes refused requests to the audit log, in batches.
package auditlog

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/ports"
)

const (
	// maxKinds is how many different refusals get a row of their own in one hour.
	maxKinds     = 500
	flushTimeout = 5 * time.Second
)

// Refusals counts refusals in memory and stores the counts each second, so that junk
// requests cost no write each and cannot grow the database without bound.
type Refusals struct {
	store ports.Audit
	total atomic.Int64

	mu      sync.Mutex
	hour    time.Time
	kinds   map[audit.Event]bool
	pending map[audit.Event]audit.Event
}

// NewRefusals returns a counter whose Run stores what it counts.
func NewRefusals(store ports.Audit) *Refusals {
	return &Refusals{store: store, kinds: map[audit.Event]bool{}, pending: map[audit.Event]audit.Event{}}
}

// Count notes a refusal, and logs the first of its kind in the hour.
func (r *Refusals) Count(event audit.Event) {
	r.total.Add(1)
	r.mu.Lock()
	defer r.mu.Unlock()
	if hour := event.At.Truncate(time.Hour); !hour.Equal(r.hour) {
		r.hour = hour
		clear(r.kinds)
	}
	if !r.kinds[kindOf(event)] && len(r.kinds) >= maxKinds {
		event = audit.Origin{Actor: audit.Host}.Did(event.Action, event.At, "further refusals, too varied to list")
	}
	if !r.kinds[kindOf(event)] {
		r.kinds[kindOf(event)] = true
		slog.Warn("refused", "what", event.Action, "who", event.Actor, "from", event.Addr, "agent", event.Agent, "why", event.Detail)
	}
	r.addPending(event)
}

// Total is the number of refusals since the start.
func (r *Refusals) Total() int64 { return r.total.Load() }

func (r *Refusals) addPending(event audit.Event) {
	event.Count += r.pending[kindOf(event)].Count
	r.pending[kindOf(event)] = event
}

func kindOf(event audit.Event) audit.Event {
	event.At, event.Count = time.Time{}, 0
	return event
}

// Flush stores the counts so far. If it cannot, it keeps them for the next time.
func (r *Refusals) Flush(ctx context.Context) error {
	r.mu.Lock()
	events := slices.Collect(maps.Values(r.pending))
	clear(r.pending)
	r.mu.Unlock()
	if len(events) == 0 {
		return nil
	}
	err := r.store.Tally(ctx, events...)
	if err != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, event := range events {
			r.addPending(event)
		}
	}
	return err
}

// Run flushes each second until ctx ends, and once more then.
func (r *Refusals) Run(ctx context.Context) {
	flush := func() {
		limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		if err := r.Flush(limited); err != nil {
			slog.Debug("cannot store refusals yet", "error", err)
		}
	}
	periodic.Every(ctx, time.Second, flush)
	flush()
}
