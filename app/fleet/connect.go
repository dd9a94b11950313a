package fleet

import (
	"context"
	"crypto/x509"
	"net/netip"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// IncomingConn is a connection whose handshake is done.
type IncomingConn struct {
	Connection ports.Connection
	From       netip.Addr
	// Served is the serial of the Hub's certificate in that handshake.
	Served pki.Serial
}

// AdmitScout runs the admission test on a connection's certificate. The service closes an admitted connection when
// it stops qualifying. Only a fault.Denied error is a refusal.
func (s *Service) AdmitScout(ctx context.Context, incoming IncomingConn, cert *x509.Certificate) (identity.AgentID, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if _, named, ok := identity.AgentOf(identity.URIOf(cert)); ok {
		if err := s.refuseIfHeld(ctx, client{agent: named}); err != nil {
			return "", err
		}
	}
	// List the connection before reading the record, so that a revocation is either in the record or finds it.
	info := connInfo{served: incoming.Served, serial: pki.SerialOf(cert), notAfter: cert.NotAfter}
	s.connections.put(incoming.Connection, info)
	agent, err := s.Scouts.Admit(ctx, enrollment.Peer{Addr: incoming.From, Certificate: cert})
	if err == nil {
		err = s.chargeConnection(ctx, client{agent: agent.ID})
	}
	if err != nil {
		s.connections.forget(incoming.Connection)
		return "", err
	}
	info.agent, info.ca = agent.ID, agent.Current.CA
	info.receipt.assigned = agent.AssignmentsVersion()
	for _, surplus := range s.connections.put(incoming.Connection, info) {
		s.disconnect(surplus, "the agent has too many connections")
	}
	return agent.ID, nil
}

// AuthenticateUser is AdmitScout for a user with a password.
func (s *Service) AuthenticateUser(ctx context.Context, incoming IncomingConn, name, password string) error {
	if named, err := account.ParseName(name); err == nil { // before the password is hashed
		if err := s.refuseIfHeld(ctx, client{user: named}); err != nil {
			return err
		}
	}
	login, err := s.Users.Login(ctx, name, password, incoming.From)
	if err == nil {
		err = s.chargeConnection(ctx, client{user: login.Name})
	}
	if err != nil {
		return err
	}
	for _, surplus := range s.connections.put(incoming.Connection, connInfo{served: incoming.Served, login: &login}) {
		s.disconnect(surplus, "the user has too many connections")
	}
	if !s.Users.Holds(login) { // the user changed before the connection was listed
		s.connections.forget(incoming.Connection)
		return fault.Denied.Errorf("the user was changed during the login").Hint("log in again")
	}
	return nil
}
