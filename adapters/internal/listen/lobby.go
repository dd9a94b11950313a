package listen

import (
	"container/list"
	"sync"
)

// lobby holds every connection that is neither in a handler nor admitted. When it has too many,
// or they have sent too much, it closes those that have waited longest. Refusing newcomers
// instead would let idle connections lock everyone out.
type lobby struct {
	maxSockets, maxBytes int

	mu      sync.Mutex
	sockets list.List // of *socket, the longest waiting first
	bytes   int
}

// enter puts a socket at the back. Only the server's progress does that: a peer cannot
// keep its place by dripping bytes.
func (l *lobby) enter(s *socket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case s.closed:
	case s.place != nil:
		l.sockets.MoveToBack(s.place)
	default:
		s.place = l.sockets.PushBack(s)
		l.bytes += s.received
		l.makeRoom()
	}
}

// charge counts bytes for as long as their socket lives: TLS keeps a client's certificates,
// and never shrinks a buffer.
func (l *lobby) charge(s *socket, received int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.received += received
	if s.place != nil {
		l.bytes += received
		l.makeRoom()
	}
}

// leave takes a socket out for as long as its handler works, and says what it has been charged.
func (l *lobby) leave(s *socket) (received int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.remove(s)
	return s.received
}

// forget takes a socket out for good.
func (l *lobby) forget(s *socket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.remove(s)
	s.closed = true
}

// dismissUnserved closes the sockets that have yet to deliver a request, which a
// shutdown would otherwise wait for.
func (l *lobby) dismissUnserved() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for place := l.sockets.Front(); place != nil; {
		s := place.Value.(*socket)
		if place = place.Next(); !s.served.Load() {
			l.evict(s)
		}
	}
}

func (l *lobby) makeRoom() {
	for l.sockets.Len() > l.maxSockets || l.bytes > l.maxBytes {
		l.evict(l.sockets.Front().Value.(*socket))
	}
}

func (l *lobby) evict(s *socket) {
	l.remove(s)
	s.closed = true
	close(s.evicted)
	go s.Conn.Close() // it waits for the socket's reader, and the lock should not
}

func (l *lobby) remove(s *socket) {
	if s.place != nil {
		l.sockets.Remove(s.place)
		l.bytes -= s.received
		s.place = nil
	}
}
