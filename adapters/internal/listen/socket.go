package listen

import (
	"container/list"
	"context"
	"io"
	"net"
	"sync/atomic"

	"cyphers.example/scout/app/gate"
)

// socket is a connection beneath TLS. It ends its turn before anything that the peer can delay, so turns are spent
// only on the server's own work.
type socket struct {
	net.Conn
	port *port

	peeked    []byte
	budget    *readBudget // nil for no limit; used only by whoever reads
	meter     *meter      // only under Guard; used only by whoever reads
	computing atomic.Bool // set from the ClientHello to the end of the handshake
	turn      atomic.Pointer[gate.Gate]
	served    atomic.Bool
	evicted   chan struct{} // closed by pendingConns
	detach    func() bool   // undoes the closing by port.open

	// These are guarded by pendingConns.mu.
	place    *list.Element
	received int // since it connected
	closed   bool
}

// newSocket adds a connection to the pending ones.
func (p *port) newSocket(raw net.Conn) *socket {
	s := &socket{Conn: raw, port: p, evicted: make(chan struct{})}
	s.detach = context.AfterFunc(p.open, func() { _ = raw.Close() })
	p.pending.enter(s)
	return s
}

func (s *socket) peek() (byte, error) {
	s.peeked = make([]byte, 1)
	_, err := io.ReadFull(s.Conn, s.peeked)
	return s.peeked[0], err
}

func (s *socket) Read(p []byte) (int, error) {
	if len(s.peeked) > 0 {
		n := copy(p, s.peeked)
		s.peeked = s.peeked[n:]
		return n, nil
	}
	if s.computing.Load() {
		s.endTurn()
	}
	n, err := s.receiveMetered(p)
	s.port.pending.charge(s, n)
	if s.computing.Load() && err == nil {
		// A handshake that has begun is never refused, since half its cost is already paid.
		if !s.port.handshakes.Enter(s.evicted, nil) {
			return 0, net.ErrClosed
		}
		s.turn.Store(s.port.handshakes)
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	// After the handshake a peer can make TLS write a key update, which must not end a handler's turn.
	if s.computing.Load() {
		s.awaitPeer()
	}
	return s.Conn.Write(p)
}

func (s *socket) Close() error {
	s.detach()
	s.port.pending.forget(s)
	return s.Conn.Close()
}

func (s *socket) takeTurn(g *gate.Gate) bool {
	if !g.TryEnter(s.evicted) {
		return false
	}
	s.turn.Store(g)
	return true
}

func (s *socket) endTurn() {
	if g := s.turn.Swap(nil); g != nil {
		g.Exit()
	}
}

// awaitPeer ends the socket's turn, and makes it pending until the peer responds.
func (s *socket) awaitPeer() {
	s.endTurn()
	s.port.pending.enter(s)
}

func (s *socket) isEvicted() bool {
	select {
	case <-s.evicted:
		return true
	default:
		return false
	}
}
