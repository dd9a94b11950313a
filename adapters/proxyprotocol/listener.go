// Package proxyprotocol learns each client's address from the PROXY protocol header, version 1 or 2, that a load
// balancer sends ahead of the client's bytes.
package proxyprotocol

import (
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/time/rate"
)

// Listener wraps a TCP listener. A connection from one of the balancers must start with a header, and any other
// must not.
//
// Only a connection's first Read waits for the header, so the server's own deadlines and limits apply to it, and a
// server may speak first. From then on RemoteAddr is the client's address, and the same pointer in every call.
func Listener(inner net.Listener, balancers []netip.Prefix) net.Listener {
	return &listener{Listener: inner, balancers: balancers, logging: rate.Sometimes{Interval: time.Minute}}
}

type listener struct {
	net.Listener
	balancers []netip.Prefix
	logging   rate.Sometimes
}

func (l *listener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	peer := raw.RemoteAddr().(*net.TCPAddr)
	from := peer.AddrPort().Addr().Unmap().WithZone("")
	c := &conn{Conn: raw, listener: l}
	c.proxied = slices.ContainsFunc(l.balancers, func(network netip.Prefix) bool { return network.Contains(from) })
	c.remote.Store(peer)
	return c, nil
}

func (l *listener) logRefusal(from net.Addr, why error, hint string) {
	l.logging.Do(func() {
		slog.Warn("refused a connection", "addr", l.Addr().String(), "from", from.String(), "error", why, "hint", hint)
	})
}
