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

// Recheck cuts the connections that no longer qualify. An error of the database cuts nobody.
func (s *Service) Recheck(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	accepted := map[pki.Fingerprint]bool{}
	for _, ca := range s.Authority.Accepted() {
		accepted[pki.CertificateFingerprint(ca)] = true
	}
	passes, now := s.connections.open(), s.Now()
	for conn, held := range passes {
		switch {
		case held.login != nil && !s.Users.Holds(*held.login):
			s.cut(conn, "its user was removed or has a new password")
		case held.agent != "" && now.After(held.notAfter):
			s.cut(conn, "its certificate expired")
		case held.agent != "" && !accepted[held.ca]:
			s.cut(conn, "its CA was retired")
		}
	}
	return errors.Join(s.cutEnded(ctx, passes), s.cutServedInVain(ctx, passes, accepted))
}

func (s *Service) cutEnded(ctx context.Context, passes map[ports.Connection]pass) error {
	bySerial := make(map[pki.Serial][]ports.Connection, len(passes))
	for conn, held := range passes {
		if held.login == nil {
			bySerial[held.serial] = append(bySerial[held.serial], conn)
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
				s.cut(conn, "its certificate was "+string(cert.State))
			}
		}
	}
	return nil
}

// cutServedInVain has those shake hands again who trusted a certificate of this Hub that no longer stands.
func (s *Service) cutServedInVain(ctx context.Context, passes map[ports.Connection]pass, accepted map[pki.Fingerprint]bool) error {
	void := map[pki.Serial]bool{}
	for conn, held := range passes {
		if _, asked := void[held.served]; !asked {
			standing, err := s.Store.Standing(ctx, held.served)
			if err != nil && !errors.Is(err, ports.ErrNotFound) {
				return err
			}
			void[held.served] = err == nil && (!standing.RevokedAt.IsZero() || !accepted[standing.CA])
			if void[held.served] {
				slog.Info("cutting the connections made under a certificate of this Hub that no longer stands", "serial", held.served)
			}
		}
		if void[held.served] {
			conn.Cut()
		}
	}
	return nil
}

func (s *Service) cut(conn ports.Connection, why string) {
	conn.Cut()
	switch held, listed := s.connections.forget(conn); {
	case !listed || !s.cutLog.Allow():
	case held.login != nil:
		slog.Info("cut a user's connection", "why", why)
	case held.agent != "":
		slog.Info("cut a connection", "agent", held.agent, "why", why)
	}
}
