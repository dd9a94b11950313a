package listen

import (
	"context"
	"crypto/tls"
	"net"

	"golang.org/x/time/rate"
)

// A parsed certificate can take 75 times its size, and in nats-server a stopped timer keeps it for seconds after
// its connection ends. So all clients share one budget for unusually large handshakes.
const (
	spareBytesPerSecond = 64 << 10
	spareBytesAtOnce    = 256 << 10
)

// loginBytes holds the end of the handshake, a login of 4 KiB, and the rest of the TLS record that it ends in.
const loginBytes = 24 << 10

// Guard limits what unauthenticated clients can cost a server that runs its own TLS handshakes. That
// server wraps its config with Handshake, and calls Authenticated. The end of ctx closes every connection.
func Guard(ctx context.Context, listener net.Listener) net.Listener {
	return guarded{&port{
		Listener: listener, open: ctx, spareBytes: rate.NewLimiter(spareBytesPerSecond, spareBytesAtOnce),
		pending: &pendingConns{maxSockets: 16384, maxBytes: 32 << 20}, // all of a Hub's Scouts can reconnect at once
	}}
}

type guarded struct{ *port }

func (g guarded) Close() error {
	defer g.pending.stop()
	return g.Listener.Close()
}

func (g guarded) Accept() (net.Conn, error) {
	raw, err := g.Listener.Accept()
	if err != nil {
		return nil, err
	}
	s := g.newSocket(raw)
	s.budget, s.meter = newReadBudget(maxHelloBytes, nil), &meter{}
	return s, nil
}

// Handshake wraps a tls.Config.GetConfigForClient for connections from Guard, and limits their certificates. No
// client is evicted while choose runs, so choose must limit how many wait in it.
func Handshake(choose func(*tls.ClientHelloInfo) (*tls.Config, error)) func(*tls.ClientHelloInfo) (*tls.Config, error) {
	return func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		s := hello.Conn.(*socket)
		s.port.pending.leave(s)
		config, err := choose(hello)
		if err != nil {
			return nil, err
		}
		s.port.pending.enter(s)
		s.budget = newReadBudget(maxFlightBytes, s.port.spareBytes)
		return s.chargeCertificates(config, &readBudget{left: loginBytes}), nil
	}
}

// Authenticated lifts the limits from a connection that Guard accepted. Call it between reads.
func Authenticated(conn net.Conn) {
	s := conn.(*socket)
	s.budget = nil
	s.port.pending.forget(s)
}
