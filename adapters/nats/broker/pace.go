package broker

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// What a new connection costs, in about milliseconds of CPU, and how many of those
// handshakes may have of each core's second. The rest is left for enrollment.
const (
	helloCost  = 1
	finishCost = 3
	share      = 500
)

// pace spreads a storm of handshakes over time. It hands out no turns that must be given
// back, so a client that stalls holds nothing; and one that stalls pays only for its hello.
type pace struct {
	budget    *rate.Limiter
	head      chan struct{} // held by the first in the queue
	queued    atomic.Int64
	maxQueued int64
}

func newPace() *pace {
	perSecond := share * runtime.GOMAXPROCS(0)
	return &pace{
		budget: rate.NewLimiter(rate.Limit(perSecond), perSecond/10),
		head:   make(chan struct{}, 1),
		// Four seconds' worth: any more would time out after their turn, and waste it.
		maxQueued: int64(4 * perSecond / (helloCost + finishCost)),
	}
}

// begin waits until a hello may be answered. It reports false, having spent nothing, if the queue is full or too slow.
func (p *pace) begin(ctx context.Context) bool {
	defer p.queued.Add(-1)
	if p.queued.Add(1) > p.maxQueued {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, timeout/2)
	defer cancel()
	select {
	case p.head <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	defer func() { <-p.head }()
	// On a slower machine than the costs assume, this holds the queue back until the work begun is done.
	runtime.Gosched()
	return p.budget.WaitN(ctx, helloCost) == nil
}

// finish charges the rest of a handshake to those still in the queue.
func (p *pace) finish() { p.budget.ReserveN(time.Now(), finishCost) }
