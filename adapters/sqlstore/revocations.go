package sqlstore

import (
	"context"
	"crypto/x509"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// AddHubCertificate implements ports.Revocations.
func (s *Store) AddHubCertificate(ctx context.Context, cert *x509.Certificate, ca pki.Fingerprint) error {
	return s.writeAll(ctx, do(`INSERT INTO hub_certificates (serial, ca, not_after) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`,
		pki.SerialOf(cert).String(), ca.String(), cert.NotAfter.UnixMilli()))
}

// RevokeHubCertificate implements ports.Revocations.
func (s *Store) RevokeHubCertificate(ctx context.Context, serial pki.Serial, event audit.Event) error {
	revoke := do(`UPDATE hub_certificates SET revoked_at = CASE WHEN revoked_at < $2 THEN revoked_at ELSE $2 END WHERE serial = $1`,
		serial.String(), event.At.UnixMilli())
	return s.writeAll(ctx, revoke.orRefuse(ports.ErrNotFound), insertEvent(event), countChange)
}

// Standing implements ports.Revocations.
func (s *Store) Standing(ctx context.Context, serial pki.Serial) (ports.RevocationStatus, error) {
	return lookupOne(ctx, s, func(c *ports.RevocationStatus) []any { return []any{asParsed(&c.CA), asTime(&c.RevokedAt), &c.IsHub} },
		`SELECT ca, CASE WHEN state = 'revoked' THEN ended_at END, FALSE FROM certificates WHERE serial = $1
		UNION ALL SELECT ca, revoked_at, TRUE FROM hub_certificates WHERE serial = $1`, serial.String())
}

// Revoked implements ports.Revocations. It lists the earliest revocation first.
func (s *Store) Revoked(ctx context.Context, ca pki.Fingerprint, now time.Time) ([]pki.Revocation, error) {
	return scan(ctx, s, func(r *pki.Revocation) []any { return []any{asParsed(&r.Serial), asTime(&r.At)} },
		`SELECT serial, ended_at FROM certificates WHERE state = 'revoked' AND ca = $1 AND not_after >= $2
		UNION ALL SELECT serial, revoked_at FROM hub_certificates WHERE revoked_at IS NOT NULL AND ca = $1 AND not_after >= $2
		ORDER BY 2, 1`, ca.String(), now.UnixMilli())
}
