package sqlstore

import (
	"context"
	"sync"
	"time"
)

// pool holds the sessions that are not in use, and hands out the one that was used last: a
// commit empties the page cache of every SQLite reader, so each that is used must fill it again.
type pool struct {
	available chan struct{} // one for each idle session
	mu        sync.Mutex
	idle      []*session
}

func (d *database) newPool(size int) *pool {
	p := &pool{available: make(chan struct{}, size)}
	for range size {
		p.put(d.newSession())
	}
	return p
}

func (p *pool) put(reader *session) {
	p.mu.Lock()
	p.idle = append(p.idle, reader)
	p.mu.Unlock()
	p.available <- struct{}{}
}

// pop is for a caller that has received from available.
func (p *pool) pop() *session {
	p.mu.Lock()
	defer p.mu.Unlock()
	reader := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return reader
}

func (p *pool) drain() {
	for range cap(p.available) {
		<-p.available
		p.pop().disconnect()
	}
}

func (s *Store) take(ctx context.Context, from *pool) (*session, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	select {
	case <-from.available:
		return from.pop(), nil
	default: // only a caller that must wait pays for a timer
	}
	select {
	case <-from.available:
		return from.pop(), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(patience):
		return nil, context.DeadlineExceeded
	case <-s.closing:
		return nil, errClosed
	}
}
