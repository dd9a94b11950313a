package listen

import (
	"runtime"
	"sync/atomic"
	"time"
)

// capacity is how many may run at once, how many more may wait, and for how long.
type capacity struct {
	running, queued int
	wait            time.Duration
}

// Gate limits how many callers run at once. The others wait in a bounded queue, in order of arrival.
type Gate struct {
	capacity capacity
	turns    chan struct{}
	waiting  atomic.Int64
}

// NewGate returns a gate at which up to queued callers wait, each for at most wait.
func NewGate(running, queued int, wait time.Duration) *Gate {
	return capacity{running, queued, wait}.newGate()
}

func (c capacity) newGate() *Gate { return &Gate{capacity: c, turns: make(chan struct{}, c.running)} }

// TryEnter waits for a turn. It reports false if the queue is full, the wait is too long, or gone is closed.
func (g *Gate) TryEnter(gone <-chan struct{}) bool {
	select {
	case g.turns <- struct{}{}:
	default:
		entered := g.waiting.Add(1) <= int64(g.capacity.queued) && g.enter(gone, time.After(g.capacity.wait))
		if g.waiting.Add(-1); !entered {
			return false
		}
	}
	// Let the other ready connections reach the gate. Otherwise work that never blocks
	// would queue up in the scheduler, where it cannot be counted or refused.
	runtime.Gosched()
	return true
}

// enter waits for a turn, whatever the length of the queue. A nil timeout never fires.
func (g *Gate) enter(gone <-chan struct{}, timeout <-chan time.Time) bool {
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
