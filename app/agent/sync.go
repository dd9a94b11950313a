package agent

import (
	"context"
	"sync"
	"time"

	"cyphers.example/scout/domain/fault"
)

// watched is a value that any goroutine can read, and wait for a change of.
type watched[T any] struct {
	mu      sync.Mutex
	value   T
	changed chan struct{}
}

func (w *watched[T]) get() T {
	value, _ := w.watch()
	return value
}

// watch also returns a channel that the next set closes.
func (w *watched[T]) watch() (T, <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed == nil {
		w.changed = make(chan struct{})
	}
	return w.value, w.changed
}

func (w *watched[T]) set(value T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed != nil {
		close(w.changed)
	}
	w.value, w.changed = value, nil
}

// signal is a channel with room for one. A send wakes one waiter, now or when it next waits.
type signal = chan struct{}

// trySend drops a value for which there is no room.
func trySend[T any](to chan<- T, value T) (sent bool) {
	select {
	case to <- value:
		return true
	default:
		return false
	}
}

// flight lets one operation run at a time. Unlike with a mutex, a waiter can give up.
type flight chan struct{}

func (f flight) tryBegin() bool { return trySend(f, struct{}{}) }
func (f flight) end()           { <-f }

func (f flight) begin(ctx context.Context) error {
	if f.tryBegin() { // even if ctx has ended
		return nil
	}
	select {
	case f <- struct{}{}:
		return nil
	case <-ctx.Done():
		return interrupted(ctx)
	}
}

// sleep ends early with ctx, or with wake, which may be nil.
func sleep(ctx context.Context, pause time.Duration, wake <-chan struct{}) {
	select {
	case <-time.After(pause):
	case <-wake:
	case <-ctx.Done():
	}
}

func interrupted(ctx context.Context) error {
	return fault.Unreachable.Errorf("gave up waiting: %w", ctx.Err()).Hint("try again")
}
