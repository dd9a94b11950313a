package listen

import (
	"runtime"
	"sync/atomic"
	"time"
)

// capacity is how many may run at once, and how many more may wait, for how long.
type capacity struct {
	running, queued int
	wait            time.Duration
}

// gate hands out turns, first come first served.
type gate struct {
	capacity capacity
	turns    chan struct{}
	queue    atomic.Int64
}

func newGate(c capacity) *gate {
	return &gate{capacity: c, turns: make(chan struct{}, c.running)}
}

// tryEnter waits for a turn, unless the queue is full or too slow, or gone is closed.
func (g *gate) tryEnter(gone <-chan struct{}) bool {
	select {
	case g.turns <- struct{}{}:
	default:
		if !g.queueUp(gone) {
			return false
		}
	}
	// Let the other ready connections reach the gate. Otherwise a backlog of work that
	// never blocks would form in the scheduler, where it cannot be seen or shed.
	runtime.Gosched()
	return true
}

func (g *gate) queueUp(gone <-chan struct{}) bool {
	defer g.queue.Add(-1)
	if g.queue.Add(1) > int64(g.capacity.queued) {
		return false
	}
	select {
	case g.turns <- struct{}{}:
		return true
	case <-time.After(g.capacity.wait):
	case <-gone:
	}
	return false
}

// enter waits for a turn however long it takes, unless gone is closed.
func (g *gate) enter(gone <-chan struct{}) bool {
	select {
	case g.turns <- struct{}{}:
		return true
	case <-gone:
		return false
	}
}

func (g *gate) exit() { <-g.turns }
