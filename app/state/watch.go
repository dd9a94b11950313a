package state

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/ports"
)

const (
	pollInterval = 250 * time.Millisecond
	pollTimeout  = 5 * time.Second
)

// Watch polls the store's change counter, which is how a Hub learns of revocations and
// edits, its own and other Hubs' alike.
type Watch struct {
	store     ports.Documents
	followers []*follower
	away      atomic.Bool
	polled    atomic.Pointer[time.Time]
}

type follower struct {
	steps []func(context.Context) error
	seen  mark
	wake  chan mark
}

// mark moves with each change and each outage. They are counted apart, since a failover can put the counter back.
type mark struct{ changes, outages int64 }

var never = mark{changes: -1}

// NewWatch returns a watch that nothing follows yet.
func NewWatch(store ports.Documents) *Watch { return &Watch{store: store} }

// Follow has the steps run, in order, after each change and when the database is back from
// an outage. After an error they run again. Followers do not wait for each other, so a
// slow signature delays no revocation. Call it before Run.
func (w *Watch) Follow(steps ...func(context.Context) error) {
	w.followers = append(w.followers, &follower{steps: steps, seen: never, wake: make(chan mark, 1)})
}

// Unreachable reports whether the last poll failed.
func (w *Watch) Unreachable() bool { return w.away.Load() }

// Polling reports whether polls still come to an end, well or badly. If not, the process is stuck.
func (w *Watch) Polling() bool {
	last := w.polled.Load()
	return last == nil || time.Since(*last) < 3*pollTimeout
}

// Run polls until ctx ends.
func (w *Watch) Run(ctx context.Context) {
	var followers sync.WaitGroup
	defer followers.Wait()
	for _, f := range w.followers {
		followers.Go(func() { f.run(ctx) })
	}
	var outages int64
	periodic.Every(ctx, pollInterval, func() {
		w.polled.Store(new(time.Now()))
		poll, cancel := context.WithTimeout(ctx, pollTimeout)
		defer cancel()
		counter, err := w.store.Changes(poll)
		switch wasAway := w.away.Swap(err != nil); {
		case ctx.Err() != nil:
			return
		case err != nil && !wasAway:
			slog.Error("the database is away; connected Scouts stay connected", "error", err)
			return
		case err != nil:
			return
		case wasAway:
			outages++
			slog.Info("the database is back")
		}
		for _, f := range w.followers {
			select {
			case f.wake <- mark{counter, outages}:
			default:
			}
		}
	})
}

func (f *follower) run(ctx context.Context) {
	failing := false
	for {
		select {
		case <-ctx.Done():
			return
		case latest := <-f.wake:
			err := f.catchUp(ctx, latest)
			if err != nil && !failing && ctx.Err() == nil {
				slog.Warn("cannot take up a change yet", "error", err)
			}
			failing = err != nil
		}
	}
}

func (f *follower) catchUp(ctx context.Context, latest mark) error {
	if latest == f.seen {
		return nil
	}
	// A failed step does not hold back the rest, which may be the ones that cut a connection.
	var errs []error
	for _, step := range f.steps {
		errs = append(errs, step(ctx))
	}
	err := errors.Join(errs...)
	if err == nil {
		f.seen = latest
	}
	return err
}
