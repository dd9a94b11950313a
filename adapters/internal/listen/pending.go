package listen

import (
	"container/list"
	"sync"
)

// pendingConns holds every connection that is neither in a handler nor authenticated. When there are too many, or
// they have sent too much, it closes the oldest. Refusing new ones instead would let idle connections lock
// everyone out.
type pendingConns struct {
	maxSockets, maxBytes int

	mu      sync.Mutex
	sockets list.List // of *socket, the longest waiting first
	bytes   int
	closing sync.WaitGroup // the evictions in progress
	stopped bool
}

// enter puts a socket at the back. Only the server's progress does so, so a peer cannot avoid eviction by sending
// slowly.
func (p *pendingConns) enter(s *socket) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case s.closed:
	case s.place != nil:
		p.sockets.MoveToBack(s.place)
	default:
		s.place = p.sockets.PushBack(s)
		p.bytes += s.received
		p.makeRoom()
	}
}

// charge counts bytes for the life of their socket, since TLS keeps a client's certificates and never shrinks a
// buffer.
func (p *pendingConns) charge(s *socket, received int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.received += received
	if s.place != nil {
		p.bytes += received
		p.makeRoom()
	}
}

// leave takes a socket out while its handler runs, and returns the bytes charged to it.
func (p *pendingConns) leave(s *socket) (received int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.remove(s)
	return s.received
}

// forget takes a socket out permanently.
func (p *pendingConns) forget(s *socket) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.remove(s)
	s.closed = true
}

// closeUnserved closes the sockets that have yet to deliver a request, which a
// shutdown would otherwise wait for.
func (p *pendingConns) closeUnserved() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for place := p.sockets.Front(); place != nil; {
		s := place.Value.(*socket)
		if place = place.Next(); !s.served.Load() {
			p.evict(s)
		}
	}
}

func (p *pendingConns) makeRoom() {
	for p.sockets.Len() > p.maxSockets || p.bytes > p.maxBytes {
		p.evict(p.sockets.Front().Value.(*socket))
	}
}

func (p *pendingConns) evict(s *socket) {
	p.remove(s)
	s.closed = true
	close(s.evicted)
	if p.stopped {
		_ = s.Conn.Close()
		return
	}
	p.closing.Go(func() { _ = s.Conn.Close() }) // Close waits for the socket's reader, which would hold up the port
}

// stop waits until every evicted socket is closed.
func (p *pendingConns) stop() {
	p.mu.Lock()
	p.stopped = true
	p.mu.Unlock()
	p.closing.Wait()
}

func (p *pendingConns) remove(s *socket) {
	if s.place != nil {
		p.sockets.Remove(s.place)
		p.bytes -= s.received
		s.place = nil
	}
}
