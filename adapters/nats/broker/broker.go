// Package broker is the Hub's embedded NATS server. It accepts the clients that the fleet service allows, limits
// each to its own subjects, and carries messages to and from that service.
package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/internal/listen"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
)

const (
	// timeout limits the handshake, and again the login. The library's default is too short when a fleet
	// reconnects.
	timeout = 10 * time.Second
	// stopGrace is how long Close lets connections end by themselves.
	stopGrace = 5 * time.Second
	// envelope is room for the JSON around the largest policy.
	envelope = 4 << 10
)

// Config says where a broker listens, and with which certificate.
type Config struct {
	// Addr is host:port. Port 0 picks a free one.
	Addr string
	// Certificate is asked at each handshake, with the CA that the client named, if any.
	Certificate func(named pki.Fingerprint) (*tls.Certificate, error)
	// Cluster is zero for a lone Hub.
	Cluster Cluster
	// Wrap, if set, wraps the clients' listener, as for the PROXY protocol.
	Wrap func(net.Listener) net.Listener
}

// Broker is a running NATS server with the Hub's own connection to it. It is a ports.Bus and a ports.Mesh.
type Broker struct {
	server *server.Server
	own    *nats.Conn
	auth   *authenticator
	member *queueMember
	// closeSockets closes every client's socket beneath TLS.
	closeSockets context.CancelFunc
	close        func()
}

// Listen opens the ports. Clients wait until Serve is called.
func Listen(config Config) (*Broker, error) {
	auth := newAuthenticator(config.Certificate)
	options, err := config.options(auth)
	if err != nil {
		return nil, err
	}
	if auth.payloadOf, err = findPayloadCounters(); err != nil {
		return nil, err
	}
	auth.server, err = server.NewServer(options)
	if err != nil {
		return nil, fault.Usage.Errorf("cannot set up NATS: %w", err).Hint("check --nats-addr and the --cluster flags")
	}
	// Pings find dead peers, so the port sends no TCP keepalives.
	listener, err := (&net.ListenConfig{KeepAlive: -1, Control: endStalls}).Listen(context.Background(), "tcp", config.Addr)
	if err != nil {
		return nil, cannotStart(err.Error())
	}
	if config.Wrap != nil {
		listener = config.Wrap(listener)
	}
	sockets, closeSockets := context.WithCancel(context.Background())
	b := &Broker{server: auth.server, auth: auth, member: &queueMember{}, closeSockets: closeSockets}
	b.close = sync.OnceFunc(b.shutDown)
	if err := setListener(listen.Guard(sockets, listener), b.server); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	if err := b.start(); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (c Config) options(auth *authenticator) (*server.Options, error) {
	host, port, err := splitAddr(c.Addr)
	if err != nil {
		return nil, err
	}
	options := &server.Options{
		Host: host, Port: port, NoSigs: true, NoSystemAccount: true,
		// Headers would let a client have the server itself publish traces. Nothing here uses them.
		NoHeaderSupport:            true,
		CustomClientAuthentication: auth,
		TLSConfig:                  &tls.Config{MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, GetConfigForClient: listen.Handshake(auth.configFor)},
		TLSTimeout:                 timeout.Seconds(), AuthTimeout: timeout.Seconds(), WriteDeadline: writeTimeout,
		MaxPayload: message.MaxSize + envelope, MaxPending: 16 << 20, MaxSubs: 16,
		// A low limit would let idle connections keep everyone else out. The listener drops the oldest instead.
		MaxConn:      1 << 20,
		PingInterval: 30 * time.Second,
		// The default first ping, after 2 s, would reach a client that still waits to log in, and nats.go would
		// give up.
		DisableShortFirstPing: true,
		// Only the monitoring port, which is off, reads closed clients.
		MaxClosedClients: 1,
	}
	return options, c.Cluster.configure(options)
}

func splitAddr(addr string) (host string, port int, err error) {
	host, digits, err := net.SplitHostPort(addr)
	number, bad := strconv.ParseUint(digits, 10, 16)
	switch {
	case err != nil || bad != nil:
		return "", 0, fault.Usage.Errorf("%.80q is not an address with a port", addr).Hint("write it as host:port, or as :port")
	case number == 0:
		return host, server.RANDOM_PORT, nil
	}
	return host, int(number), nil
}

func (b *Broker) start() (err error) {
	log := newLogger()
	b.server.SetLogger(log, false, false)
	b.server.Start()
	for !b.server.ReadyForConnections(50 * time.Millisecond) {
		select {
		case problem := <-log.fatal:
			return cannotStart(problem)
		default:
		}
	}
	b.own, err = nats.Connect("", nats.InProcessServer(pipes{b.server}), nats.Name("hub"), nats.Timeout(timeout),
		nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond), nats.ReconnectJitter(0, 0),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warnf("the Hub's own connection: %v", err) }))
	return err
}

func cannotStart(problem string) error {
	return fault.LocalState.Errorf("cannot start NATS: %s", problem).Hint("stop what holds the port, or change --nats-addr or --cluster-addr")
}

// Serve lets clients in until ctx ends, and then closes the broker.
func (b *Broker) Serve(ctx context.Context, service *fleet.Service) error {
	defer b.Close()
	if err := b.subscribe(ctx, service); err != nil {
		return err
	}
	b.auth.open(service)
	<-ctx.Done()
	return nil
}

// Close frees the ports, and waits for every connection to end. It may be called again.
func (b *Broker) Close() { b.close() }

func (b *Broker) shutDown() {
	b.auth.shut()
	if b.own != nil {
		b.own.Close()
	}
	// Shutdown waits for every connection's reader. One that is writing a TLS key update to a peer
	// that does not read returns only when its socket is closed.
	defer time.AfterFunc(stopGrace, b.closeSockets).Stop()
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		b.server.Shutdown()
		b.server.WaitForShutdown()
	}()
	select {
	case <-stopped:
	case <-time.After(stopGrace + time.Second):
		slog.Warn("stopping without a NATS connection that is stuck although its socket is closed")
	}
}

// Addr is where clients connect.
func (b *Broker) Addr() net.Addr { return b.server.Addr() }
