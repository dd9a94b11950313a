// Package broker is the Hub's embedded NATS server. It lets in whom the fleet service
// admits, keeps each to its own subjects, and carries messages to and from that service.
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
	// timeout is for the handshake, and again for the login. With the library's own, a crowd never gets in.
	timeout = 10 * time.Second
	// stopGrace is how long Close waits for connections to end.
	stopGrace = 5 * time.Second
	// envelope is room for the JSON around the largest policy.
	envelope = 4 << 10
)

// Config says where a broker listens, and as whom.
type Config struct {
	// Addr is host:port. Port 0 picks a free one.
	Addr string
	// Certificate is asked at each handshake, with the CA that the client named, if any.
	Certificate func(named pki.Fingerprint) (*tls.Certificate, error)
	// Cluster is zero for a lone Hub.
	Cluster Cluster
}

// Broker is a running NATS server with the Hub's own connection to it. It is a ports.Bus.
type Broker struct {
	server *server.Server
	own    *nats.Conn
	door   *door
	close  func()
}

// Listen opens the ports. Clients wait until Serve is called.
func Listen(config Config) (*Broker, error) {
	door := newDoor(config.Certificate)
	options, err := config.options(door)
	if err != nil {
		return nil, err
	}
	door.server, err = server.NewServer(options)
	if err != nil {
		return nil, fault.Usage.Errorf("cannot set up NATS: %w", err).Hint("check --nats-addr and the --cluster flags")
	}
	listener, err := listenGuarded(config.Addr)
	if err != nil {
		return nil, cannotStart(err.Error())
	}
	if err := handOver(listener, door.server); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	b := &Broker{server: door.server, door: door}
	b.close = sync.OnceFunc(b.shutDown)
	if err := b.start(); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (c Config) options(door *door) (*server.Options, error) {
	host, port, err := splitAddr(c.Addr)
	if err != nil {
		return nil, err
	}
	options := &server.Options{
		Host: host, Port: port, NoSigs: true, NoSystemAccount: true,
		// Headers would let a client have the server itself publish traces. Nothing here uses them.
		NoHeaderSupport:            true,
		CustomClientAuthentication: door,
		TLSConfig:                  &tls.Config{MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, GetConfigForClient: listen.Handshake(door.configFor)},
		TLSTimeout:                 timeout.Seconds(), AuthTimeout: timeout.Seconds(), WriteDeadline: timeout,
		MaxPayload: message.MaxSize + envelope, MaxPending: 16 << 20, MaxSubs: 16,
		// A low limit would let idle connections keep everyone else out. The listener drops the oldest instead.
		MaxConn:      1 << 20,
		PingInterval: 30 * time.Second,
		// The usual first ping, after 2 s, would reach a client that still waits to be admitted, and nats.go then gives up.
		DisableShortFirstPing: true,
		// Kept only for the monitoring port, which is off.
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
	b.door.open(service)
	<-ctx.Done()
	return nil
}

// Close frees the ports, and waits up to stopGrace for every connection to end. It may be called again.
func (b *Broker) Close() { b.close() }

func (b *Broker) shutDown() {
	b.door.shut()
	if b.own != nil {
		b.own.Close()
	}
	// Shutdown frees the ports, and then waits for every connection's reader. One that is
	// writing TLS key updates to a peer that does not read may never return.
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		b.server.Shutdown()
		b.server.WaitForShutdown()
	}()
	select {
	case <-stopped:
	case <-time.After(stopGrace):
		slog.Warn("left stuck NATS connections behind to stop")
	}
}

// Addr is where clients connect.
func (b *Broker) Addr() net.Addr { return b.server.Addr() }
