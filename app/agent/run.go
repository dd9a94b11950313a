package agent

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"cyphers.example/scout/domain/fault"
)

const (
	// pollInterval is how often the clocks are read, because timers stop while a host sleeps and
	// do not notice a step of the clock.
	pollInterval = 20 * time.Second
	// maxRetryPause and maxReconnectPause cap the backoff of checks and of connections.
	maxRetryPause     = 5 * time.Minute
	maxReconnectPause = time.Minute
)

// Run enrolls if need be, waiting for an unreachable Hub, and then keeps the host valid and
// connected until ctx ends. Once it has an identity, only a rejected PIN stops it.
// It calls ready once, when it is up or has begun to wait.
func (a *Agent) Run(ctx context.Context, ready func()) error {
	a.running.Store(true)
	defer a.running.Store(false)
	ready = sync.OnceFunc(ready)
	if err := a.enrollWithRetries(ctx, ready); err != nil || ctx.Err() != nil {
		return err
	}
	if err := a.keeper.current.get().key.open(ctx); isPINRejected(err) {
		return err
	}
	a.keeper.trust.writeFiles()
	a.keeper.workloads.Load(ctx)
	ready()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(a.keeper.monitor.pinAccepted, stop)()
	var checks sync.WaitGroup
	checks.Go(func() { a.keeper.trust.run(ctx) })
	checks.Go(func() { a.schedule.run(ctx, a.keeper.current.get, a.keeper.check) })
	checks.Go(func() { a.keeper.workloads.Run(ctx) })
	a.session.run(ctx)
	checks.Wait()
	return context.Cause(a.keeper.monitor.pinAccepted)
}

func (a *Agent) enrollWithRetries(ctx context.Context, waiting func()) error {
	defer a.health.record(NotEnrolled, nil)
	a.schedule.expectProgress(0)
	for failures := 0; ; failures++ {
		fresh, err := a.Enroll(ctx)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // told to stop
		}
		// An operator may yet add the rule, list the chip or lift the bar.
		if !fresh || !isTransient(err) && fault.CodeOf(err) != fault.JoinRefused {
			return err
		}
		a.health.record(NotEnrolled, err)
		waiting()
		pause := backoff(failures, maxReconnectPause, err)
		a.schedule.expectProgress(pause)
		sleep(ctx, pause, nil)
	}
}

// Alive is false only if Run is stuck, which a restart would cure.
func (a *Agent) Alive() bool { return time.Now().Before(a.schedule.stuckAt.get()) }

// backoff doubles from a second up to a limit, with full jitter, and honours Retry-After.
func backoff(failures int, limit time.Duration, err error) time.Duration {
	return fault.RetryAfterOf(err) + rand.N(min(time.Second<<min(failures, 20), limit))
}
