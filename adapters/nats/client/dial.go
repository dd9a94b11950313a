// Package client is Scout's side of NATS. It makes single connections: when to make the next,
// to which broker and with which certificate is the agent's business.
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
	connectLimit = 10 * time.Second
	pingInterval = time.Minute // one that is still unanswered at the next ends the connection
	maxGreeting  = 1 << 20
)

// Dialer implements ports.BrokerDialer.
type Dialer struct{}

// Connect implements ports.BrokerDialer.
func (Dialer) Connect(ctx context.Context, url string, agent identity.AgentID, handshake ports.Handshake) (ports.BrokerLink, error) {
	began := time.Now()
	l, err := connect(ctx, url, agent, handshake)
	// The broker's own time limit shows only as a hang-up.
	if kind := fault.KindOf(err); (kind == fault.Unreachable || kind == fault.Transport) && time.Since(began) > connectLimit/2 {
		return nil, kind.Errorf("%w", err).Code(fault.Slow)
	}
	return l, err
}

func connect(ctx context.Context, url string, agent identity.AgentID, handshake ports.Handshake) (ports.BrokerLink, error) {
	addr := strings.TrimPrefix(url, "tls://")
	client := pinned.New(addr, handshake)
	// The library takes no context, and hides why a dial failed.
	socket, err := (&net.Dialer{Timeout: connectLimit}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, client.Explain(err)
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()

	l := &link{subjects: wire.Subjects(agent), explain: client.Explain}
	l.alive, l.end = context.WithCancelCause(context.Background())
	l.conn, err = nats.Connect(url,
		nats.Secure(client.Config()), nats.SetCustomDialer(dialed{&greeted{Conn: socket}}), nats.SkipHostLookup(),
		nats.NoReconnect(), nats.IgnoreDiscoveredServers(), nats.CustomInboxPrefix(l.subjects.Inbox()),
		nats.Timeout(connectLimit), nats.FlusherTimeout(connectLimit), nats.PingInterval(pingInterval), nats.MaxPingsOutstanding(1),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // the default prints; what is lost is sent again
		nats.ClosedHandler(func(conn *nats.Conn) { l.end(l.explain(cmp.Or(conn.LastError(), nats.ErrConnectionClosed))) }))
	if err != nil {
		_ = socket.Close()
		l.end(err)
		return nil, client.Explain(errors.Join(ctx.Err(), err))
	}
	return l, nil
}

type dialed struct{ socket net.Conn }

func (d dialed) Dial(string, string) (net.Conn, error) { return d.socket, nil }

// greeted bounds what a server may send before this side has said anything. The greeting comes
// before TLS, so from anyone, and the library keeps all of it until its line ends.
type greeted struct {
	net.Conn
	spoken atomic.Bool
	heard  int
}

func (g *greeted) Read(p []byte) (int, error) {
	if g.spoken.Load() {
		return g.Conn.Read(p)
	}
	if g.heard > maxGreeting {
		return 0, errors.New("its greeting is longer than 1 MiB")
	}
	n, err := g.Conn.Read(p)
	g.heard += n
	return n, err
}

func (g *greeted) Write(p []byte) (int, error) {
	g.spoken.Store(true)
	return g.Conn.Write(p)
}
