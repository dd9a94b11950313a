package fleet

import (
	"context"
	"crypto/x509"
	"net/netip"

	"cyphers.example/scout/app/enrollment"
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

// AdmitScout judges a connection by its certificate, and from then on cuts it when it no
// longer qualifies. Only a fault.Denied error is a verdict.
func (s *Service) AdmitScout(ctx context.Context, arrival IncomingConn, cert *x509.Certificate) (identity.AgentID, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	// Listed before its record is read, so a revocation is either in the record or finds the connection.
	held := pass{served: arrival.Served, serial: pki.SerialOf(cert), notAfter: cert.NotAfter}
	s.connections.put(arrival.Connection, held)
	agent, err := s.Scouts.Admit(ctx, enrollment.Peer{Addr: arrival.From, Certificate: cert})
	if err != nil {
		s.connections.forget(arrival.Connection)
		return "", err
	}
	held.agent, held.ca = agent.ID, agent.Current.CA
	for _, surplus := range s.connections.put(arrival.Connection, held) {
		s.cut(surplus, "the agent has too many connections")
	}
	return agent.ID, nil
}

// AuthenticateUser is AdmitScout for a password.
func (s *Service) AuthenticateUser(ctx context.Context, arrival IncomingConn, name, password string) error {
	login, err := s.Users.Login(ctx, name, password, arrival.From)
	if err != nil {
		return err
	}
	s.connections.put(arrival.Connection, pass{served: arrival.Served, login: &login})
	if !s.Users.Holds(login) { // the change came before the connection was listed
		s.connections.forget(arrival.Connection)
		return fault.Denied.Errorf("the user was changed during the login").Hint("log in again")
	}
	return nil
}
