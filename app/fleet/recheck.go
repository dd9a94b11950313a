package fleet

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"

	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Recheck closes the connections that have stopped qualifying. A database error closes none.
func (s *Service) Recheck(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	accepted, byConn, now := s.acceptedCAs(), s.connections.open(), s.Now()
	for conn, info := range byConn {
		switch {
		case info.login != nil && !s.Users.Holds(*info.login):
			s.disconnect(conn, "its user was removed or has a new password")
		case info.agent != "" && now.After(info.notAfter):
			s.disconnect(conn, "its certificate expired")
		case info.agent != "" && !accepted[info.ca]:
			s.disconnect(conn, "its CA was retired")
		}
	}
	return errors.Join(s.closeIfEnded(ctx, byConn), s.closeIfHubCertificateInvalid(ctx, byConn, accepted))
}

func (s *Service) acceptedCAs() map[pki.Fingerprint]bool {
	accepted := map[pki.Fingerprint]bool{}
	for _, ca := range s.Authority.Accepted() {
		accepted[pki.CertificateFingerprint(ca)] = true
	}
	return accepted
}

func (s *Service) closeIfEnded(ctx context.Context, byConn map[ports.Connection]connInfo) error {
	bySerial := make(map[pki.Serial][]ports.Connection, len(byConn))
	for conn, info := range byConn {
		if info.login == nil {
			bySerial[info.serial] = append(bySerial[info.serial], conn)
		}
	}
	if len(bySerial) == 0 {
		return nil
	}
	ended, err := s.Store.Ended(ctx, slices.Collect(maps.Keys(bySerial)))
	if err != nil {
		return err
	}
	for _, cert := range ended {
		for _, conn := range bySerial[cert.Serial] {
			if cert.State == lineage.Revoked || max(s.Now().Sub(cert.EndedAt), s.connections.sinceRetired(conn)) >= lineage.Overlap {
				s.disconnect(conn, "its certificate was "+string(cert.State))
			}
		}
	}
	return nil
}

// closeIfHubCertificateInvalid closes the connections that were made with a Hub certificate that has since been
// revoked, or whose CA was retired. Their clients reconnect and get a valid one.
func (s *Service) closeIfHubCertificateInvalid(ctx context.Context, byConn map[ports.Connection]connInfo, accepted map[pki.Fingerprint]bool) error {
	invalid := map[pki.Serial]bool{}
	for conn, info := range byConn {
		if _, checked := invalid[info.served]; !checked {
			var err error
			if invalid[info.served], err = s.hubCertificateInvalid(ctx, info.served, accepted); err != nil {
				return err
			}
			if invalid[info.served] {
				slog.Info("closing the connections made with a Hub certificate that is revoked or from a retired CA", "serial", info.served)
			}
		}
		if invalid[info.served] {
			conn.Cut()
		}
	}
	return nil
}

func (s *Service) hubCertificateInvalid(ctx context.Context, serial pki.Serial, accepted map[pki.Fingerprint]bool) (bool, error) {
	status, err := s.Store.Standing(ctx, serial)
	if errors.Is(err, ports.ErrNotFound) {
		return false, nil
	}
	return err == nil && (!status.RevokedAt.IsZero() || !accepted[status.CA]), err
}

func (s *Service) disconnect(conn ports.Connection, why string) {
	conn.Cut()
	switch info, listed := s.connections.forget(conn); {
	case !listed || !s.closeLog.Allow():
	case info.login != nil:
		slog.Info("closed a user's connection", "user", info.login.Name, "why", why)
	case info.agent != "":
		slog.Info("closed a connection", "agent", info.agent, "why", why)
	}
}
