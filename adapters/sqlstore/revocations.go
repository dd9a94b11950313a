package sqlstore

import (
	"context"
	"crypto/x509"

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
		`SELECT c.ca, CASE WHEN `+stateColumn+` = 'revoked' THEN `+endedAtColumn+` END, FALSE`+certificatesWithAgents+` WHERE c.serial = $1
		UNION ALL SELECT ca, revoked_at, TRUE FROM hub_certificates WHERE serial = $1`, serial.String())
}
