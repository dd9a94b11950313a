// Package client is Scout's side of NATS. It makes single connections, and never reconnects.
package client

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/internal/pinned"
	"cyphers.example/scout/adapters/nats/wire"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/ports"
)

const (
	connectTimeout = 10 * time.Second
	pingInterval   = time.Minute // the connection ends if a ping is unanswered for this long
	maxGreeting    = 1 << 20
)

// Dialer implements ports.BrokerDialer.
type Dialer struct{}

// Connect implements ports.BrokerDialer.
func (Dialer) Connect(ctx context.Context, url string, agent identity.AgentID, handshake ports.Handshake) (ports.BrokerLink, error) {
	began := time.Now()
	l, err := connect(ctx, url, agent, handshake)
	// The broker's own timeout shows only as a closed connection.
	if kind := fault.KindOf(err); (kind == fault.Unreachable || kind == fault.Transport) && time.Since(began) > connectTimeout/2 {
		return nil, kind.Errorf("%w", err).Code(fault.Slow)
	}
	return l, err
}

func connect(ctx context.Context, url string, agent identity.AgentID, handshake ports.Handshake) (ports.BrokerLink, error) {
	addr := strings.TrimPrefix(url, "tls://")
	client := pinned.New(addr, handshake)
	// The library takes no context, and hides why a dial failed.
	socket, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, client.Explain(err)
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()

	l := &link{subjects: wire.Subjects(agent), explain: client.Explain}
	l.alive, l.end = context.WithCancelCause(context.Background())
	l.conn, err = nats.Connect(url,
		nats.Secure(client.Config()), nats.SetCustomDialer(&greetingLimiter{Conn: socket}), nats.SkipHostLookup(),
		nats.NoReconnect(), nats.IgnoreDiscoveredServers(), nats.CustomInboxPrefix(l.subjects.Inbox()),
		nats.Timeout(connectTimeout), nats.FlusherTimeout(connectTimeout), nats.PingInterval(pingInterval), nats.MaxPingsOutstanding(1),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // the default one prints
		nats.ClosedHandler(func(conn *nats.Conn) { l.end(l.explain(cmp.Or(conn.LastError(), nats.ErrConnectionClosed))) }))
	if err != nil {
		_ = socket.Close()
		l.end(err)
		return nil, client.Explain(errors.Join(ctx.Err(), err))
	}
	return l, nil
}

// greetingLimiter bounds what a server may send before Scout writes. The greeting comes before
// TLS, so anyone can send it, and the library buffers it up to the end of its line.
type greetingLimiter struct {
	net.Conn
	written atomic.Bool
	read    int
}

// Dial hands the library the connection that is already open.
func (g *greetingLimiter) Dial(string, string) (net.Conn, error) { return g, nil }

func (g *greetingLimiter) Read(p []byte) (int, error) {
	if g.written.Load() {
		return g.Conn.Read(p)
	}
	if g.read > maxGreeting {
		return 0, errors.New("its greeting is longer than 1 MiB")
	}
	n, err := g.Conn.Read(p)
	g.read += n
	return n, err
}

func (g *greetingLimiter) Write(p []byte) (int, error) {
	g.written.Store(true)
	return g.Conn.Write(p)
}
