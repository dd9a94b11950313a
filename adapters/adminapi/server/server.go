// Package server serves the admin API. Every route goes through one table, which has
// package auth check the login and the permission before a handler runs.
package server

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"slices"
	"time"

	"cyphers.example/scout/adapters/internal/listen"
	"cyphers.example/scout/app/auditlog"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/app/joining"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/app/upkeep"
	"cyphers.example/scout/app/workloads"
	"cyphers.example/scout/domain/pki"
)

const maxBody = 1 << 20

// Services are what the routes call.
type Services struct {
	Auth       *auth.Service
	Authority  *ca.Authority
	Upkeep     *upkeep.Service
	Enrollment *enrollment.Service
	Fleet      *fleet.Service
	Backups    setup.Backups

	Rules       *workloads.Rules
	Assignments *workloads.Assignments
	Joining     *joining.Service
	Index       *fleet.Index
	AuditLog    auditlog.Log

	certificates Certificates
}

// routes fills the table. Each area adds its routes from its own file.
func (s Services) routes() *table {
	t := newTable(s.Auth)
	s.sessionRoutes(t)
	s.userRoutes(t)
	s.auditRoutes(t)
	s.agentRoutes(t)
	s.returnRoutes(t)
	s.workloadRoutes(t)
	s.tokenRoutes(t)
	s.joinRoutes(t)
	s.upkeepRoutes(t)
	s.backupRoutes(t)
	s.authorityRoutes(t)

	return t
}

// Certificates picks the certificate for a client that named a pin, or the zero one.
type Certificates func(named pki.Fingerprint) (*tls.Certificate, error)

func (c Certificates) chain(named pki.Fingerprint) ([]*x509.Certificate, error) {
	served, err := c(named)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificates(slices.Concat(served.Certificate...))
}

// Serve serves the admin API over TLS 1.3 until ctx ends, and closes the listener.
func Serve(ctx context.Context, listener net.Listener, services Services, certificates Certificates) error {
	services.certificates = certificates
	routes := services.routes()
	routes.serving = ctx
	return listen.Server{Handler: routes, MaxBody: maxBody, ReadsOwnBody: hasLargeBody}.ServeTLS(ctx, listener, &tls.Config{
		MinVersion: tls.VersionTLS13,
		NextProtos: []string{"http/1.1"},
		// A resumed session would skip a renewed certificate.
		SessionTicketsDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return certificates(pki.NamedPin(hello.SupportedProtos))
		},
	})
}

// WithLocal adds a certificate that only this process holds, served to clients that name the
// returned pin. It keeps local commands working with an expired CA, a missing HSM or a wrong clock.
func (c Certificates) WithLocal() (Certificates, pki.Fingerprint, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, pki.Fingerprint{}, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Scout Hub, local"},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, pki.Fingerprint{}, err
	}
	local, pin := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, pki.CertificateFingerprint(&x509.Certificate{Raw: der})
	return func(named pki.Fingerprint) (*tls.Certificate, error) {
		if named == pin {
			return local, nil
		}
		return c(named)
	}, pin, nil
}
