package auth

import (
	"context"
	"maps"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"cyphers.example/scout/domain/fault"
)

const (
	// A source may fail freeFailures times at once, and then once per failureCost.
	freeFailures = 10
	failureCost  = 6 * time.Second
	maxSources   = 10_000

	maxQueue = 100
	maxWait  = 8 * time.Second // less than a NATS client waits
)

// throttle slows down guessing. It goes by source and never by name, so that a stranger
// cannot lock out a user who is elsewhere.
type throttle struct {
	mu sync.Mutex
	// forgiven is when each source's failures will have been paid off.
	forgiven map[netip.Prefix]time.Time
}

// source takes an IPv6 network as one, since a single host can use all of it.
func source(addr netip.Addr) netip.Prefix {
	prefix, _ := addr.Prefix(min(addr.BitLen(), 64)) // the length is never out of range
	return prefix
}

func (t *throttle) check(from netip.Addr, now time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if wait := t.forgiven[source(from)].Sub(now.Add((freeFailures - 1) * failureCost)); wait > 0 {
		return fault.Unreachable.Errorf("too many failed logins from this address").Code(fault.Throttled).
			RetryAfter(wait).Hint("check the name and password, and try again in %s", failureCost)
	}
	return nil
}

func (t *throttle) fail(from netip.Addr, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.forgiven == nil {
		t.forgiven = map[netip.Prefix]time.Time{}
	}
	if owed := t.forgiven[source(from)]; owed.After(now) {
		t.forgiven[source(from)] = owed.Add(failureCost)
		return
	}
	if len(t.forgiven) >= maxSources {
		maps.DeleteFunc(t.forgiven, func(_ netip.Prefix, owed time.Time) bool { return !owed.After(now) })
	}
	// Hashing is too slow to run up so many debts at once, but the bound does not rest on that.
	if len(t.forgiven) < maxSources {
		t.forgiven[source(from)] = now.Add(failureCost)
	}
}

// turns bounds hashing, which takes a core and tens of megabytes each time.
type turns struct {
	running chan struct{}
	present atomic.Int64
}

var errBusy = fault.Unreachable.Errorf("the Hub has too many logins to check").Code(fault.Unavailable).Hint("try again shortly")

// newTurns leaves at least half of the cores to enrollment, where there are two or more.
func newTurns() *turns {
	return &turns{running: make(chan struct{}, min(max(runtime.GOMAXPROCS(0)/2, 1), 2))}
}

// inTurn runs work when its turn comes, or refuses if the queue is full or too slow.
func inTurn[T any](ctx context.Context, t *turns, work func() (T, error)) (none T, err error) {
	defer t.present.Add(-1)
	if t.present.Add(1) > int64(cap(t.running)+maxQueue) {
		return none, errBusy
	}
	select {
	case t.running <- struct{}{}:
		defer func() { <-t.running }()
		return work()
	case <-time.After(maxWait):
	case <-ctx.Done():
	}
	return none, errBusy
}
