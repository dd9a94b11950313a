package agent

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"cyphers.example/scout/domain/fault"
)

const (
	// glance is how often the clocks are read. Timers stand still while a host sleeps, and
	// know nothing of a clock that steps.
	glance = 20 * time.Second
	// maxRetryPause and maxReconnectPause cap the backoff of checks and of connections.
	maxRetryPause     = 5 * time.Minute
	maxReconnectPause = time.Minute
	// stuckAfter is longer than any round of upkeep, whose every step has a time limit.
	stuckAfter = 30 * time.Minute
)

// Run enrolls if need be, waiting for an unreachable Hub, and then keeps the host valid and
// connected until ctx ends. Once it has an identity, only a rejected PIN stops it.
// It calls ready once, when it is up or has begun to wait.
func (a *Agent) Run(ctx context.Context, ready func()) error {
	a.running.Store(true)
	defer a.running.Store(false)
	ready = sync.OnceFunc(ready)
	if err := a.enrollPatiently(ctx, ready); err != nil || ctx.Err() != nil {
		return err
	}
	if err := a.held.Load().key.open(ctx); fault.CodeOf(err) == fault.PINRejected {
		return err
	}
	ready()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(a.pinGood, stop)()
	var upkeep sync.WaitGroup
	upkeep.Go(func() { a.keepUp(ctx) })
	a.stayConnected(ctx)
	upkeep.Wait()
	a.commands.stop()
	return context.Cause(a.pinGood)
}

func (a *Agent) enrollPatiently(ctx context.Context, waiting func()) error {
	defer a.note(NotEnrolled, nil)
	for failures := 0; ; failures++ {
		a.tick()
		fresh, err := a.Enroll(ctx)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // told to stop
		}
		if !fresh || !passing(err) {
			return err
		}
		a.note(NotEnrolled, err)
		waiting()
		for left := backoff(failures, maxReconnectPause, err); left > 0; left -= glance {
			a.tick()
			sleep(ctx, min(left, glance), nil)
		}
	}
}

// Alive is false only if Run is stuck, which a restart would cure.
func (a *Agent) Alive() bool {
	return time.Since(a.born)-time.Duration(a.ticked.Load()) < stuckAfter
}

func (a *Agent) tick() { a.ticked.Store(int64(time.Since(a.born))) }

// backoff doubles from a second up to a limit, with full jitter, and honours Retry-After.
func backoff(failures int, limit time.Duration, err error) time.Duration {
	return fault.RetryAfterOf(err) + rand.N(min(time.Second<<min(failures, 20), limit))
}

// sleep ends early with ctx or the signal, which may be nil.
func sleep(ctx context.Context, pause time.Duration, early signal) {
	select {
	case <-time.After(pause):
	case <-early:
	case <-ctx.Done():
	}
}

func interrupted(ctx context.Context) error {
	return fault.Unreachable.Errorf("gave up waiting: %w", ctx.Err()).Hint("try again")
}
