// Package gate bounds work that strangers can ask for.
package gate

import (
	"runtime"
	"sync/atomic"
	"time"
)

// Capacity is how many may run at once, how many more may wait, and for how long.
type Capacity struct {
	Running, Queued int
	Wait            time.Duration
}

// Gate limits how many callers run at once. The others wait in a bounded queue, in order of arrival.
type Gate struct {
	capacity Capacity
	turns    chan struct{}
	waiting  atomic.Int64
}

// New returns an empty gate.
func New(c Capacity) *Gate { return &Gate{capacity: c, turns: make(chan struct{}, c.Running)} }

// TryEnter waits for a turn. It reports false if the queue is full, the wait is too long, or gone is closed.
func (g *Gate) TryEnter(gone <-chan struct{}) bool {
	select {
	case g.turns <- struct{}{}:
	default:
		entered := g.waiting.Add(1) <= int64(g.capacity.Queued) && g.Enter(gone, time.After(g.capacity.Wait))
		if g.waiting.Add(-1); !entered {
			return false
		}
	}
	// Let the other ready callers reach the gate. Otherwise work that never blocks
	// would queue up in the scheduler, where it cannot be counted or refused.
	runtime.Gosched()
	return true
}

// Enter waits for a turn, whatever the length of the queue. A nil timeout never fires.
func (g *Gate) Enter(gone <-chan struct{}, timeout <-chan time.Time) bool {
	select {
	case g.turns <- struct{}{}:
		return true
	case <-timeout:
	case <-gone:
	}
	return false
}

// Exit ends a turn.
func (g *Gate) Exit() { <-g.turns }
