package svids

import (
	"context"
	"math/rand/v2"
	"time"

	"cyphers.example/scout/domain/fault"
)

// never is longer than any wait, and leaves room to add to it.
const never time.Duration = 1 << 61

// signal is a channel with room for one. A send wakes one waiter, now or when it next waits.
type signal = chan struct{}

func wake(waiter signal) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}

// sleep ends early with ctx, or with either channel, which may be nil.
func sleep(ctx context.Context, pause time.Duration, woken, changed <-chan struct{}) {
	select {
	case <-time.After(pause):
	case <-woken:
	case <-changed:
	case <-ctx.Done():
	}
}

const (
	maxRetryPause = 5 * time.Minute
	// maxRetryAfter is the longest wait that a Hub asks for.
	maxRetryAfter = time.Hour
)

// backoff spaces the tries of something that fails. Its times are of Uptime.
type backoff struct {
	failures int
	// until is when the next try is, and asked is when the Hub allows it.
	until, asked time.Duration
}

// failed doubles the pause from a second up to a limit, with full jitter, on top of any Retry-After.
func (b *backoff) failed(err error, limit, uptime time.Duration) {
	b.asked = uptime + min(fault.RetryAfterOf(err), maxRetryAfter)
	b.until = b.asked + rand.N(min(time.Second<<min(b.failures, 20), limit))
	b.failures++
}

// cut ends the pause, but for what the Hub has asked.
func (b *backoff) cut() { b.until = b.asked }
