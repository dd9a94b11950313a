package programs

import (
	"crypto/x509"
	"io"
	"net/http"
	"os"
	"slices"
	"testing"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
)

// Certificate reads agent.crt.
func (s *Scout) Certificate() *x509.Certificate {
	s.t.Helper()
	content, err := os.ReadFile(s.File("agent.crt"))
	rig.OK(s.t, err)
	certs, err := pki.ParseCertificates(content)
	rig.OK(s.t, err)
	return certs[0]
}

// InCRL asks the list that the certificate itself names.
func InCRL(t testing.TB, cert *x509.Certificate) bool {
	t.Helper()
	response, err := http.Get(cert.CRLDistributionPoints[0])
	rig.OK(t, err)
	defer response.Body.Close()
	der, err := io.ReadAll(response.Body)
	rig.OK(t, err)
	list, err := x509.ParseRevocationList(der)
	rig.OK(t, err)
	return slices.ContainsFunc(list.RevokedCertificateEntries, func(entry x509.RevocationListEntry) bool {
		return entry.SerialNumber.Cmp(cert.SerialNumber) == 0
	})
}
