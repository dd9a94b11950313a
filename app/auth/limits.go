package auth

import (
	"context"
	"maps"
	"net/netip"
	"runtime"
	"sync"
	"time"

	"cyphers.example/scout/app/gate"
	"cyphers.example/scout/domain/fault"
)

const (
	// A source may fail freeFailures times in a burst, and then once per failureCost.
	freeFailures = 10
	failureCost  = 6 * time.Second
	maxSources   = 10_000

	maxQueue = 100
	maxWait  = 8 * time.Second // less than a NATS client waits
)

// throttle slows down guessing. It counts by source address, never by name, so that a stranger
// cannot lock a user out.
type throttle struct {
	mu sync.Mutex
	// clearAt is when each source's failures stop counting.
	clearAt map[netip.Prefix]time.Time
}

// source treats an IPv6 /64 as one address, since a single host can use all of it.
func source(addr netip.Addr) netip.Prefix {
	prefix, _ := addr.Prefix(min(addr.BitLen(), 64)) // the length is never out of range
	return prefix
}

func (t *throttle) check(from netip.Addr, now time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if wait := t.clearAt[source(from)].Sub(now.Add((freeFailures - 1) * failureCost)); wait > 0 {
		return fault.Unreachable.Errorf("too many failed logins from this address").Code(fault.Throttled).
			RetryAfter(wait).Hint("check the name and password, and try again in %s", failureCost)
	}
	return nil
}

func (t *throttle) fail(from netip.Addr, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.clearAt == nil {
		t.clearAt = map[netip.Prefix]time.Time{}
	}
	if until := t.clearAt[source(from)]; until.After(now) {
		t.clearAt[source(from)] = until.Add(failureCost)
		return
	}
	if len(t.clearAt) >= maxSources {
		maps.DeleteFunc(t.clearAt, func(_ netip.Prefix, until time.Time) bool { return !until.After(now) })
	}
	// Hashing is too slow for the map to fill, but the bound must not depend on that.
	if len(t.clearAt) < maxSources {
		t.clearAt[source(from)] = now.Add(failureCost)
	}
}

var errBusy = fault.Unreachable.Errorf("the Hub has too many logins to check").Code(fault.Unavailable).Hint("try again shortly")

// newHashQueue limits hashing, which takes a core and tens of megabytes each time.
// It leaves at least half of the cores to enrollment, where there are two or more.
func newHashQueue() *gate.Gate {
	return gate.New(gate.Capacity{Running: min(max(runtime.GOMAXPROCS(0)/2, 1), 2), Queued: maxQueue, Wait: maxWait})
}

// newLookupQueue limits the reads of the database that a stranger can ask for, so that enrollments get theirs.
func newLookupQueue() *gate.Gate {
	return gate.New(gate.Capacity{Running: 2, Queued: 256, Wait: maxWait})
}

// queued runs work once a slot is free, or refuses if the queue is full or too slow.
func queued[T any](ctx context.Context, queue *gate.Gate, work func() (T, error)) (none T, err error) {
	if !queue.TryEnter(ctx.Done()) {
		return none, errBusy
	}
	defer queue.Exit()
	return work()
}
