package listen

import (
	"container/list"
	"context"
	"io"
	"net"
	"sync/atomic"
)

// socket is a connection beneath TLS. It gives up its turn before anything that the peer
// can delay, so turns are only ever spent on the server's own work.
type socket struct {
	net.Conn
	port *port

	peeked    []byte
	ration    *ration     // nil for no limit; used only by whoever reads
	computing atomic.Bool // in the handshake, past the hello: what is read next costs CPU
	turn      atomic.Pointer[gate]
	served    atomic.Bool
	evicted   chan struct{} // closed by the lobby
	detach    func() bool   // from the port's end

	// Guarded by the lobby.
	place    *list.Element
	received int // since it connected
	closed   bool
}

// newSocket puts a connection in the lobby.
func (p *port) newSocket(raw net.Conn) *socket {
	s := &socket{Conn: raw, port: p, evicted: make(chan struct{})}
	s.detach = context.AfterFunc(p.open, func() { _ = raw.Close() })
	p.lobby.enter(s)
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
	n, err := s.receive(p)
	s.port.lobby.charge(s, n)
	if s.computing.Load() && err == nil {
		// A handshake that was begun is not shed: half its cost is already paid.
		if !s.port.handshakes.enter(s.evicted) {
			return 0, net.ErrClosed
		}
		s.turn.Store(s.port.handshakes)
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	// After the handshake, TLS also writes at the peer's bidding, which must not end a handler's turn.
	if s.computing.Load() {
		s.awaitPeer()
	}
	return s.Conn.Write(p)
}

func (s *socket) Close() error {
	s.detach()
	s.port.lobby.forget(s)
	return s.Conn.Close()
}

func (s *socket) takeTurn(g *gate) bool {
	if !g.tryEnter(s.evicted) {
		return false
	}
	s.turn.Store(g)
	return true
}

func (s *socket) endTurn() {
	if g := s.turn.Swap(nil); g != nil {
		g.exit()
	}
}

// awaitPeer notes that the server has done its part for now.
func (s *socket) awaitPeer() {
	s.endTurn()
	s.port.lobby.enter(s)
}

func (s *socket) isEvicted() bool {
	select {
	case <-s.evicted:
		return true
	default:
		return false
	}
}
