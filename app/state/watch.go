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
	store       ports.Documents
	followers   []*follower
	unreachable atomic.Bool
	polled      atomic.Pointer[time.Time]
}

type follower struct {
	steps []func(context.Context) error
	seen  position
	wake  chan position
}

// position differs after each change and each outage. Outages count too, since a failover can set the change counter back.
type position struct{ changes, outages int64 }

// NewWatch returns a watch that nothing follows yet.
func NewWatch(store ports.Documents) *Watch { return &Watch{store: store} }

// Follow runs the steps, in order, after each change and when the database is back from
// an outage. After an error they run again. Followers do not wait for each other, so a
// slow signature delays no revocation. Call it before Run.
func (w *Watch) Follow(steps ...func(context.Context) error) {
	w.followers = append(w.followers, &follower{steps: steps, seen: position{changes: -1}, wake: make(chan position, 1)})
}

// Unreachable reports whether the last poll failed.
func (w *Watch) Unreachable() bool { return w.unreachable.Load() }

// Polling reports whether polls still finish, with or without an error. If not, the process is stuck.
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
		switch wasUnreachable := w.unreachable.Swap(err != nil); {
		case ctx.Err() != nil:
			return
		case err != nil && !wasUnreachable:
			slog.Error("the database is unreachable; connected Scouts stay connected", "error", err)
			return
		case err != nil:
			return
		case wasUnreachable:
			outages++
			slog.Info("the database is back")
		}
		for _, f := range w.followers {
			select {
			case f.wake <- position{counter, outages}:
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
				slog.Warn("cannot apply a change yet", "error", err)
			}
			failing = err != nil
		}
	}
}

func (f *follower) catchUp(ctx context.Context, latest position) error {
	if latest == f.seen {
		return nil
	}
	// A failed step does not stop the rest, since a later one may close a revoked host's connection.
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
