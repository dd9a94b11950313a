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
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
)

var errBusy = errors.New("too many handshakes at once")

// door shakes hands with clients, and asks the fleet service about each.
type door struct {
	certificate func(pki.Fingerprint) (*tls.Certificate, error)
	server      *server.Server
	pace        *pace

	lifetime context.Context
	shut     context.CancelFunc
	opened   chan struct{}
	service  *fleet.Service // set before opened is closed

	// handshakes has each handshake whose login is still to come. The key is the
	// connection's remote net.Addr, a pointer that package net shares between calls.
	handshakes sync.Map
}

type handshake struct {
	conn   net.Conn
	served pki.Serial // of the Hub's certificate
}

func newDoor(certificate func(pki.Fingerprint) (*tls.Certificate, error)) *door {
	d := &door{certificate: certificate, pace: newPace(), opened: make(chan struct{})}
	d.lifetime, d.shut = context.WithCancel(context.Background())
	return d
}

func (d *door) open(service *fleet.Service) {
	d.service = service
	close(d.opened)
}

// configFor leaves NextProtos unset, since the client's ALPN values only name its pin.
func (d *door) configFor(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	if !d.pace.begin(d.lifetime) {
		return nil, errBusy
	}
	cert, err := d.certificate(pki.NamedPin(hello.SupportedProtos))
	if err != nil {
		return nil, err
	}
	conn, from := hello.Conn, hello.Conn.RemoteAddr()
	return &tls.Config{
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true,
		Certificates: []tls.Certificate{*cert},
		ClientAuth:   tls.RequestClientCert, // judged by Check
		VerifyConnection: func(tls.ConnectionState) error {
			d.pace.finish()
			d.handshakes.Store(from, handshake{conn, pki.SerialOf(cert.Leaf)})
			time.AfterFunc(2*timeout, func() { d.handshakes.Delete(from) })
			return nil
		},
	}, nil
}

// Check implements server.Authentication.
func (d *door) Check(client server.ClientAuthentication) bool {
	remote := client.RemoteAddress()
	from, overTCP := remote.(*net.TCPAddr)
	if !overTCP {
		// The Hub's own credential is to arrive through a pipe, which only this process can.
		return remote != nil && remote.Network() == "pipe"
	}
	state := client.GetTLSConnectionState()
	found, first := d.handshakes.LoadAndDelete(remote)
	if state == nil || !first { // NATS would allow any number of logins on one connection
		return false
	}
	select {
	case <-d.opened:
	case <-d.lifetime.Done():
		return false
	}
	shaken := found.(handshake)
	arrival := fleet.IncomingConn{Connection: connection{d.server, client.GetID()}, From: from.AddrPort().Addr().Unmap(), Served: shaken.served}
	user, err := d.admit(arrival, state, client.GetOpts())
	if err == nil {
		listen.Admit(shaken.conn)
		client.RegisterUser(user)
	} else if fault.KindOf(err) != fault.Denied {
		arrival.Connection.Cut() // without the words that would tell a good client that it was refused
	}
	return err == nil
}

func (d *door) admit(arrival fleet.IncomingConn, state *tls.ConnectionState, login *server.ClientOpts) (*server.User, error) {
	ctx, cancel := context.WithTimeout(d.lifetime, timeout)
	defer cancel()
	if len(state.PeerCertificates) == 0 {
		return &server.User{Permissions: viewerPermissions()}, d.service.AuthenticateUser(ctx, arrival, login.Username, login.Password)
	}
	cert := state.PeerCertificates[0]
	agent, err := d.service.AdmitScout(ctx, arrival, cert)
	deadline := time.Now().Add(cert.NotAfter.Sub(d.service.Now()))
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
			// In the Hubs' queue group a viewer would take messages away from them.
			Deny: []string{"> " + hubs},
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
