package broker

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/time/rate"

	"cyphers.example/scout/app/gate"
)

// These are in milliseconds of CPU: the rough cost of a handshake's two halves, and how much of
// each core's second handshakes may use. The rest is left for enrollment.
const (
	helloCost  = 1
	finishCost = 3
	share      = 500
)

// handshakeLimiter spreads a burst of handshakes over time. A client holds nothing while the
// handshake runs, so one that stalls blocks nobody, and costs only its ClientHello.
type handshakeLimiter struct {
	budget *rate.Limiter
	queue  *gate.Gate
}

func newHandshakeLimiter() *handshakeLimiter {
	perSecond := share * runtime.GOMAXPROCS(0)
	return &handshakeLimiter{
		budget: rate.NewLimiter(rate.Limit(perSecond), perSecond/10),
		// The queue holds four seconds of work. A client that waited longer would time out after its turn.
		queue: gate.New(gate.Capacity{Running: 1, Queued: 4 * perSecond / (helloCost + finishCost), Wait: timeout / 2}),
	}
}

// begin waits until a ClientHello may be answered. It reports false if the queue is full or too slow.
func (l *handshakeLimiter) begin(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout/2)
	defer cancel()
	if !l.queue.TryEnter(ctx.Done()) {
		return false
	}
	defer l.queue.Exit()
	return l.budget.WaitN(ctx, helloCost) == nil
}

// finish charges for the rest of a handshake, which delays the clients in the queue.
func (l *handshakeLimiter) finish() { l.budget.ReserveN(time.Now(), finishCost) }
