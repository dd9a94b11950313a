package fleet

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

const (
	standByInterval = 250 * time.Millisecond
	askInterval     = time.Second
	// meshBatch is how many agents, certificates or logins share one message.
	meshBatch = 1000
)

// Cluster is what a Hub needs to work with the other Hubs. It is zero for a lone Hub; otherwise all is required.
type Cluster struct {
	Mesh    ports.Mesh
	Revoked ports.RevokedAgents
	Logins  Logins
	// StoreFailing reports whether this Hub cannot use the database at present.
	StoreFailing func() bool
}

// Logins lets the Hubs compare their copies of the users.
type Logins interface {
	Logins() []account.LoginID
	EndedAmong(ctx context.Context, logins []account.LoginID) ([]account.LoginID, error)
	End(logins []account.LoginID)
}

func (s *Service) inCluster() bool { return s.Cluster.Mesh != nil }

// standBy leaves the hosts' messages to the other Hubs for as long as this one could not store them.
func (s *Service) standBy(ctx context.Context) {
	periodic.Every(ctx, standByInterval, func() { logUnsent(s.Cluster.Mesh.StandBy(s.Cluster.StoreFailing())) })
}

// askOthers has another Hub do what Recheck cannot do without the database. Each round names every credential
// again, so a lost message costs one round.
func (s *Service) askOthers() {
	if !s.Cluster.StoreFailing() {
		return
	}
	serials, served, cas := map[pki.Serial]bool{}, map[pki.Serial]bool{}, map[pki.Fingerprint]bool{}
	for _, info := range s.connections.open() {
		if served[info.served] = true; info.agent != "" {
			serials[info.serial], cas[info.ca] = true, true
		}
	}
	if len(served) > 0 {
		logUnsent(s.Cluster.Mesh.Ask(ports.Credentials{HubCertificates: slices.Collect(maps.Keys(served)), CAs: slices.Collect(maps.Keys(cas))}))
	}
	for batch := range slices.Chunk(slices.Collect(maps.Keys(serials)), meshBatch) {
		logUnsent(s.Cluster.Mesh.Ask(ports.Credentials{Certificates: batch}))
	}
	for batch := range slices.Chunk(s.Cluster.Logins.Logins(), meshBatch) {
		logUnsent(s.Cluster.Mesh.Ask(ports.Credentials{Logins: batch}))
	}
}

// CheckCredentials answers a Hub that cannot use the database: it announces which of its credentials have ended.
func (s *Service) CheckCredentials(ctx context.Context, held ports.Credentials) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	switch ended, err := s.endedAmong(ctx, held); {
	case err != nil:
		slog.Debug("cannot check another Hub's connections yet", "error", err)
	case len(ended.Certificates)+len(ended.Retired)+len(ended.HubCertificates)+len(ended.CAs)+len(ended.Logins) > 0:
		logUnsent(s.Cluster.Mesh.Announce(ended))
	}
}

func (s *Service) endedAmong(ctx context.Context, held ports.Credentials) (ended ports.Credentials, err error) {
	accepted := s.acceptedCAs()
	ended.CAs = slices.DeleteFunc(slices.Clone(held.CAs), func(ca pki.Fingerprint) bool { return accepted[ca] })
	for _, serial := range held.HubCertificates {
		if invalid, err := s.hubCertificateInvalid(ctx, serial, accepted); err != nil {
			return ended, err
		} else if invalid {
			ended.HubCertificates = append(ended.HubCertificates, serial)
		}
	}
	var certs []lineage.Certificate
	var certsErr error
	if len(held.Certificates) > 0 {
		certs, certsErr = s.Store.Ended(ctx, held.Certificates)
	}
	for _, cert := range certs {
		if cert.State == lineage.Revoked {
			ended.Certificates = append(ended.Certificates, cert.Serial)
		} else {
			ended.Retired = append(ended.Retired, cert.Serial)
		}
	}
	if len(held.Logins) > 0 {
		ended.Logins, err = s.Cluster.Logins.EndedAmong(ctx, held.Logins)
	}
	return ended, errors.Join(certsErr, err)
}

// CredentialsEnded closes the connections that rely on what a Hub has announced.
func (s *Service) CredentialsEnded(ended ports.Credentials) {
	s.cutRevoked(ended.Agents)
	if len(ended.Agents) > 0 || !s.Cluster.StoreFailing() { // the rest is an answer, and the database knows better
		return
	}
	s.Cluster.Logins.End(ended.Logins)
	for conn, info := range s.connections.open() {
		switch {
		case slices.Contains(ended.HubCertificates, info.served):
			s.disconnect(conn, "the Hub's certificate was revoked, or its CA retired")
		case info.login != nil && !s.Users.Holds(*info.login):
			s.disconnect(conn, "its user was removed or has a new password")
		case slices.Contains(ended.CAs, info.ca):
			s.disconnect(conn, "its CA was retired")
		case slices.Contains(ended.Certificates, info.serial):
			s.disconnect(conn, "its certificate was revoked")
		case slices.Contains(ended.Retired, info.serial) && s.connections.sinceRetired(conn) >= lineage.Overlap:
			s.disconnect(conn, "its certificate was retired")
		}
	}
}

// announceRevoked cuts revoked agents on every Hub.
func (s *Service) announceRevoked(agents ...identity.AgentID) {
	s.cutRevoked(agents)
	if s.inCluster() {
		for batch := range slices.Chunk(agents, meshBatch) {
			logUnsent(s.Cluster.Mesh.Announce(ports.Credentials{Agents: batch}))
		}
	}
}

func (s *Service) cutRevoked(agents []identity.AgentID) {
	for _, agent := range agents {
		s.senders.markRevoked(agent)
		for _, conn := range s.connections.of(client{agent: agent}) {
			s.disconnect(conn, "the agent was revoked")
		}
	}
}

// revokedAmong returns those of some messages' senders that are revoked. Another Hub must still have them
// connected, so it announces them again.
func (s *Service) revokedAmong(ctx context.Context, senders ...identity.AgentID) ([]identity.AgentID, error) {
	if !s.inCluster() {
		return nil, nil
	}
	revoked, err := s.Cluster.Revoked.RevokedAmong(ctx, senders)
	s.announceRevoked(revoked...)
	return revoked, err
}

func logUnsent(err error) {
	if err != nil {
		slog.Debug("cannot reach the other Hubs yet", "error", err)
	}
}
