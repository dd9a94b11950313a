package listen

import (
	"context"
	"crypto/tls"
	"net"

	"golang.org/x/time/rate"
)

// A parsed certificate can take 75 times its size, and outlives its connection by seconds where a
// stopped timer refers to it, as in nats-server. So all clients share one budget
// for what they send beyond the usual.
const (
	spareBytesPerSecond = 64 << 10
	spareBytesAtOnce    = 256 << 10
)

// loginBytes holds the end of the handshake, a login of 4 KiB, and the rest of the TLS record that it ends in.
const loginBytes = 24 << 10

// Guard bounds what strangers can cost a server that shakes hands by itself. That server
// passes each handshake through Handshake, and calls Admit once it knows the client.
func Guard(listener net.Listener) net.Listener {
	// Room for all of a Hub's Scouts to return at once.
	return guard(listener, &lobby{maxSockets: 16384, maxBytes: 32 << 20})
}

func guard(listener net.Listener, waiting *lobby) guarded {
	return guarded{&port{
		Listener: listener, open: context.Background(), lobby: waiting,
		spareBytes: rate.NewLimiter(spareBytesPerSecond, spareBytesAtOnce),
	}}
}

type guarded struct{ *port }

func (g guarded) Accept() (net.Conn, error) {
	raw, err := g.Listener.Accept()
	if err != nil {
		return nil, err
	}
	s := g.newSocket(raw)
	s.ration = newRation(maxHelloBytes, nil)
	return s, nil
}

// Handshake wraps a tls.Config.GetConfigForClient for connections from Guard, and limits their
// certificates. No client is dropped while choose runs, so it must bound how many wait in it.
func Handshake(choose func(*tls.ClientHelloInfo) (*tls.Config, error)) func(*tls.ClientHelloInfo) (*tls.Config, error) {
	return func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		s := hello.Conn.(*socket)
		s.port.lobby.leave(s)
		config, err := choose(hello)
		if err != nil {
			return nil, err
		}
		s.port.lobby.enter(s)
		s.ration = newRation(maxFlightBytes, s.port.spareBytes)
		return s.weighingCertificates(config, &ration{left: loginBytes}), nil
	}
}

// Admit frees a connection from Guard of the limits on strangers. Call it between reads.
func Admit(conn net.Conn) {
	s := conn.(*socket)
	s.ration = nil
	s.port.lobby.forget(s)
}
