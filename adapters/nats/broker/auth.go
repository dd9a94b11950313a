package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"cyphers.example/scout/adapters/internal/listen"
	"cyphers.example/scout/adapters/nats/wire"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
)

var errBusy = errors.New("too many handshakes at once")

// authenticator configures each client's TLS handshake, and asks the fleet service whether to accept it.
type authenticator struct {
	certificate func(pki.Fingerprint) (*tls.Certificate, error)
	server      *server.Server
	limiter     *handshakeLimiter
	payloadOf   func(server.ClientAuthentication) payloadCounters

	lifetime context.Context
	shut     context.CancelFunc
	opened   chan struct{}
	service  *fleet.Service // set before opened is closed

	// handshakes holds the handshakes that still await their login. The key is the connection's remote net.Addr, a
	// pointer that is the same in every call.
	handshakes sync.Map
}

type handshake struct {
	conn   net.Conn
	served pki.Serial // of the Hub's certificate
}

func newAuthenticator(certificate func(pki.Fingerprint) (*tls.Certificate, error)) *authenticator {
	a := &authenticator{certificate: certificate, limiter: newHandshakeLimiter(), opened: make(chan struct{})}
	a.lifetime, a.shut = context.WithCancel(context.Background())
	return a
}

func (a *authenticator) open(service *fleet.Service) {
	a.service = service
	close(a.opened)
}

// configFor leaves NextProtos unset, since the client's ALPN values only name its pin.
func (a *authenticator) configFor(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	if !a.limiter.begin(a.lifetime) {
		return nil, errBusy
	}
	cert, err := a.certificate(pki.NamedPin(hello.SupportedProtos))
	if err != nil {
		return nil, err
	}
	conn, from := hello.Conn, hello.Conn.RemoteAddr()
	return &tls.Config{
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true,
		Certificates: []tls.Certificate{*cert},
		ClientAuth:   tls.RequestClientCert, // Check runs the admission test
		VerifyConnection: func(tls.ConnectionState) error {
			a.limiter.finish()
			a.handshakes.Store(from, handshake{conn, pki.SerialOf(cert.Leaf)})
			time.AfterFunc(2*timeout, func() { a.handshakes.Delete(from) })
			return nil
		},
	}, nil
}

// Check implements server.Authentication.
func (a *authenticator) Check(client server.ClientAuthentication) bool {
	remote := client.RemoteAddress()
	from, overTCP := remote.(*net.TCPAddr)
	if !overTCP {
		// Only this process can connect through a pipe, so this is the Hub's own connection.
		return remote != nil && remote.Network() == "pipe"
	}
	state := client.GetTLSConnectionState()
	found, first := a.handshakes.LoadAndDelete(remote)
	if state == nil || !first { // NATS would allow any number of logins on one connection
		return false
	}
	select {
	case <-a.opened:
	case <-a.lifetime.Done():
		return false
	}
	completed := found.(handshake)
	incoming := fleet.IncomingConn{Connection: connection{a.server, client.GetID()}, From: from.AddrPort().Addr().Unmap(), Served: completed.served}
	user, err := a.login(auth.WithProxied(a.lifetime, listen.Proxied(completed.conn)), incoming, state, client.GetOpts())
	if err == nil {
		meter := &trafficMeter{service: a.service, conn: incoming.Connection, payload: a.payloadOf(client)}
		err = listen.Meter(completed.conn, meter.judge)
	}
	if err == nil {
		listen.Authenticated(completed.conn)
		client.RegisterUser(user)
	} else if fault.KindOf(err) != fault.Denied {
		incoming.Connection.Cut() // close without an authorization error, which a good client would take as a refusal
	}
	return err == nil
}

func (a *authenticator) login(ctx context.Context, incoming fleet.IncomingConn, state *tls.ConnectionState, options *server.ClientOpts) (*server.User, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if len(state.PeerCertificates) == 0 {
		return &server.User{Permissions: viewerPermissions()}, a.service.AuthenticateUser(ctx, incoming, options.Username, options.Password)
	}
	cert := state.PeerCertificates[0]
	agent, err := a.service.AdmitScout(ctx, incoming, cert)
	deadline := time.Now().Add(cert.NotAfter.Sub(a.service.Now()))
	return &server.User{Permissions: scoutPermissions(agent), ConnectionDeadline: deadline}, err
}

func scoutPermissions(agent identity.AgentID) *server.Permissions {
	own := wire.Subjects(agent)
	return &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: []string{own.Heartbeat(), own.Report("*"), own.Result("*")}},
		Subscribe: &server.SubjectPermission{Allow: []string{own.Command(), own.Inbox() + ".>", wire.PolicyUpdates}},
	}
}

func viewerPermissions() *server.Permissions {
	return &server.Permissions{
		Publish: &server.SubjectPermission{Deny: []string{">"}},
		Subscribe: &server.SubjectPermission{
			Allow: []string{wire.AnyAgent.Heartbeat(), wire.AnyAgent.Report("*")},
			// In the Hubs' queue groups a viewer would take messages away from them.
			Deny: []string{"> " + hubs, "> " + standby},
		},
	}
}

// connection is a ports.Connection.
type connection struct {
	server *server.Server
	id     uint64
}

func (c connection) Open() bool { return c.server.GetClient(c.id) != nil }
func (c connection) Cut()       { _ = c.server.DisconnectClientByID(c.id) } // fails only if it is gone
