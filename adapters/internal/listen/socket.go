package listen

import (
	"container/list"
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
	computing bool // in the handshake, past the hello: what is read next costs CPU
	turn      atomic.Pointer[gate]
	served    atomic.Bool
	evicted   chan struct{} // closed by the lobby

	// Guarded by the lobby.
	place    *list.Element
	received int
	closed   bool
}

// newSocket puts a connection in the lobby.
func (p *port) newSocket(raw net.Conn) *socket {
	s := &socket{Conn: raw, port: p, evicted: make(chan struct{})}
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
	if s.computing {
		s.endTurn()
	}
	n, err := s.Conn.Read(p)
	s.port.lobby.charge(s, n)
	if s.computing && err == nil {
		// A handshake that was begun is not shed: half its cost is already paid.
		s.port.handshakes.enter()
		s.turn.Store(s.port.handshakes)
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	// After the handshake, TLS also writes at the peer's bidding, which must not end a handler's turn.
	if s.computing {
		s.awaitPeer()
	}
	return s.Conn.Write(p)
}

func (s *socket) Close() error {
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
