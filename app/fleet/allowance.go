package fleet

import (
	"maps"
	"sync"
	"time"
)

// The limits apply to all the connections of one agent or user to one Hub. Each is a cost in time, and how far
// the costs may run ahead of the clock.
const (
	// Traffic is 64 Ki units a second, or 1 Mi at once.
	trafficCost, trafficBurst = time.Second / (64 << 10), 16 * time.Second
	// An agent may make 64 connections a second that publish nothing, or 320 at once. `scout doctor` in a loop makes
	// about 30.
	connectionCost, connectionBurst = time.Second / 64, 5 * time.Second
	// `scout report` in a loop connects as fast as a flood does. So connections that publish are slowed to 20 a
	// second after the first 100, and are a flood only if they would have to wait longer than maxDelay.
	publisherCost, publisherBurst = time.Second / 20, 5 * time.Second
	maxDelay                      = 4 * time.Second
	// A user's connection takes a password hash: 2 a second, or 64 at once.
	loginCost, loginBurst = time.Second / 2, 32 * time.Second

	// A hold doubles with each flood, until there has been none for forgiveAfter.
	firstHold, maxHold = 10 * time.Second, 5 * time.Minute
	forgiveAfter       = time.Hour
)

// bucket is a token bucket that can give tokens back. It holds only the time at which it is full again.
type bucket struct{ full time.Time }

// spend returns how far the bucket is from full after the cost.
func (b *bucket) spend(now time.Time, cost time.Duration) time.Duration {
	debt := max(0, b.full.Sub(now)) + cost
	b.full = now.Add(debt)
	return debt
}

// allowance is what one agent or user has spent.
type allowance struct {
	traffic, connections, publishers bucket

	hold      time.Duration // the latest
	heldUntil time.Time
}

func (a *allowance) held(now time.Time) bool { return now.Before(a.heldUntil) }

// holdOff starts the next hold. The client comes back from it with a full allowance.
func (a *allowance) holdOff(now time.Time) {
	hold := firstHold
	if now.Sub(a.heldUntil) < forgiveAfter {
		hold = min(2*a.hold, maxHold)
	}
	*a = allowance{hold: hold, heldUntil: now.Add(hold)}
}

// allowances has an entry only for a client that has spent something lately.
type allowances struct {
	mu       sync.Mutex
	byClient map[client]allowance
}

func (a *allowances) held(who client, now time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	own := a.byClient[who]
	return own.held(now)
}

// spend applies a cost, unless the client is held off. If that exceeds a limit, it starts a hold and returns its length.
func (a *allowances) spend(who client, now time.Time, within func(*allowance) bool) (allowed bool, hold time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	own := a.byClient[who]
	if own.held(now) {
		return false, 0
	}
	if allowed = within(&own); !allowed {
		own.holdOff(now)
		hold = own.hold
	}
	if a.byClient == nil {
		a.byClient = map[client]allowance{}
	}
	a.byClient[who] = own
	return allowed, hold
}

func (a *allowances) forgetIdle(now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.byClient, func(_ client, own allowance) bool {
		return now.After(own.traffic.full) && now.After(own.connections.full) && now.After(own.publishers.full) &&
			now.Sub(own.heldUntil) >= forgiveAfter
	})
}
