package ca

import (
	"slices"
	"sync"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

const (
	// maxSignWait is how long issuing waits for its turn at a key store.
	maxSignWait = 15 * time.Second
	// A store gets more signatures at once while they take less than quickSignature, and fewer when they take twice that.
	quickSignature         = time.Second
	firstWindow, maxWindow = 2, 32
)

// errKeyBusy says nothing against the key.
var errKeyBusy = fault.Unreachable.Errorf("%w: its key store has more requests than it can serve", errCannotSign).
	Code(fault.Unavailable).RetryAfter(5 * time.Second).Hint("try again shortly")

// priority is a signature's place in a signQueue.
type priority int

const (
	issuing priority = iota
	// public is for what anyone can have signed. It runs one at a time, and only while no issuing waits.
	public
)

// signQueue holds signatures back from a slow key store. They wait here and not in the device, where
// they could not be put in order, and where a long wait would look like a device that hangs.
type signQueue struct {
	mu sync.Mutex
	// window is how many may be in the store at once.
	window  int
	running [public + 1]int
	waiting [public + 1][]chan struct{}
}

// do runs sign in its turn, or fails with errKeyBusy.
func (q *signQueue) do(p priority, patience time.Duration, sign func() error) error {
	if !q.enter(p, patience) {
		return errKeyBusy
	}
	defer q.leave(p)
	start := time.Now()
	err := sign()
	q.adapt(time.Since(start), err == nil)
	return err
}

func (q *signQueue) enter(p priority, patience time.Duration) bool {
	turn := make(chan struct{})
	q.mu.Lock()
	q.waiting[p] = append(q.waiting[p], turn)
	q.grant()
	q.mu.Unlock()
	select {
	case <-turn:
		return true
	case <-time.After(patience):
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	at := slices.Index(q.waiting[p], turn)
	if at >= 0 {
		q.waiting[p] = slices.Delete(q.waiting[p], at, at+1)
	}
	return at < 0 // the turn came with the timeout
}

func (q *signQueue) leave(p priority) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.running[p]--
	q.grant()
}

func (q *signQueue) grant() {
	for q.running[issuing]+q.running[public] < q.window {
		p := issuing
		if len(q.waiting[issuing]) == 0 {
			if p = public; len(q.waiting[public]) == 0 || q.running[public] > 0 {
				return
			}
		}
		close(q.waiting[p][0])
		q.waiting[p] = q.waiting[p][1:]
		q.running[p]++
	}
}

// adapt widens only a window that was in full use, since a quick signature alone does not show that the store can make several.
func (q *signQueue) adapt(took time.Duration, signed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if took > 2*quickSignature {
		q.window = max(q.window/2, 1)
	} else if signed && took < quickSignature && len(q.waiting[issuing]) > 0 {
		q.window = min(q.window+1, maxWindow)
	}
}

// signQueues has a queue for each store, which all its keys share.
type signQueues struct{ byStore sync.Map }

func (s *signQueues) of(store ports.KeyStore) *signQueue {
	queue, _ := s.byStore.LoadOrStore(store, &signQueue{window: firstWindow})
	return queue.(*signQueue)
}
