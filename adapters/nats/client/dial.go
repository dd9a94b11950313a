// Package client is Scout's side of NATS. It makes single connections, and never reconnects.
package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/internal/dial"
	"cyphers.example/scout/adapters/internal/pinned"
	"cyphers.example/scout/adapters/nats/wire"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/ports"
)

const (
	connectTimeout = 10 * time.Second
	pingInterval   = time.Minute
	// longestTransfer is more than the largest message takes at the slowest rate. It bounds a drip.
	longestTransfer = 15 * time.Minute
	maxGreeting     = 1 << 20
)

// plan repeats little, because the caller has its own backoff and a whole fleet may be reconnecting.
var plan = dial.Plan{Overlap: 3 * time.Second, Attempts: 3, Within: connectTimeout / 2}

// Dialer implements ports.BrokerDialer.
type Dialer struct{}

// Connect implements ports.BrokerDialer.
func (Dialer) Connect(ctx context.Context, url string, agent identity.AgentID, handshake ports.Handshake) (ports.BrokerLink, error) {
	addr := strings.TrimPrefix(url, "tls://")
	client := pinned.New(addr, handshake)
	return dial.Try(ctx, addr, plan, func(ctx context.Context, attempt *dial.Attempt) (ports.BrokerLink, error) {
		// The library takes no context, and hides why a dial failed.
		began := time.Now()
		socket, err := attempt.Connect(ctx)
		if err == nil {
			var l *link
			if l, err = connect(ctx, attempt, socket, url, agent, client); err == nil {
				return l, nil
			}
			_ = socket.Close()
		}
		err = client.Explain(err)
		// The broker's own timeout shows only as a closed connection.
		if kind := fault.KindOf(err); (kind == fault.Unreachable || kind == fault.Transport) && time.Since(began) > connectTimeout/2 {
			err = kind.Errorf("%w", err).Code(fault.Slow)
		}
		return nil, err
	})
}

func connect(ctx context.Context, attempt *dial.Attempt, socket net.Conn, url string, agent identity.AgentID, client *pinned.Client) (*link, error) {
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	// Only the wait for a greeting overlaps with other attempts. So the last handshake that the caller
	// has verified is that of its link, and an overloaded cluster gets one handshake at a time.
	first := make([]byte, 1)
	_ = socket.SetReadDeadline(time.Now().Add(connectTimeout))
	_, err := io.ReadFull(socket, first)
	if err == nil {
		err = attempt.Exclusive(ctx)
	}
	if err != nil {
		return nil, errors.Join(ctx.Err(), err)
	}

	l := &link{subjects: wire.Subjects(agent), explain: client.Explain, meter: &attempt.Meter}
	l.alive, l.end = context.WithCancelCause(context.Background())
	l.socket = &keptAlive{Conn: dial.Unread(socket, first)}
	l.conn, err = nats.Connect(url,
		nats.Secure(client.Config()), nats.SetCustomDialer(&greetingLimiter{Conn: l.socket}), nats.SkipHostLookup(),
		nats.NoReconnect(), nats.IgnoreDiscoveredServers(), nats.CustomInboxPrefix(l.subjects.Inbox()), nats.Timeout(connectTimeout),
		// A ping or a write may wait behind a large message. The socket ends a silence much sooner.
		nats.FlusherTimeout(longestTransfer), nats.PingInterval(pingInterval), nats.MaxPingsOutstanding(int(longestTransfer/pingInterval)),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // the default one prints
		nats.ClosedHandler(func(conn *nats.Conn) { l.end(l.explain(cmp.Or(conn.LastError(), nats.ErrConnectionClosed))) }))
	if err != nil {
		l.end(err)
		return nil, errors.Join(ctx.Err(), err)
	}
	l.socket.start(func() { _ = l.conn.FlushTimeout(time.Second) }) // only its ping matters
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
