// Package outside_test has tools that share no code with ours, OpenSSL and zlint, judge what a
// built Hub issues and serves.
package outside_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"os"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func certificates(t *testing.T, text []byte) (all []*x509.Certificate) {
	t.Helper()
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		cert, err := x509.ParseCertificate(block.Bytes)
		rig.OK(t, err)
		all = append(all, cert)
	}
	return all
}

// authorities returns the CAs as the PKI port hands them out.
func authorities(t *testing.T, hub *programs.Hub) (issuing, root *x509.Certificate) {
	t.Helper()
	chain := certificates(t, fetch(t, "http://"+hub.PKIAddr+"/ca.pem"))
	if len(chain) != 2 {
		t.Fatalf("/ca.pem has %d certificates, want the issuing CA and the root", len(chain))
	}
	return chain[0], chain[1]
}

func leafOf(t *testing.T, scout *programs.Scout) *x509.Certificate {
	t.Helper()
	text, err := os.ReadFile(scout.File("agent.crt"))
	rig.OK(t, err)
	return certificates(t, text)[0]
}

// served returns the Hub's own certificate and its staple.
func served(t *testing.T, hub *programs.Hub) (leaf *x509.Certificate, staple []byte) {
	t.Helper()
	_, root := authorities(t, hub)
	roots := x509.NewCertPool()
	roots.AddCert(root)
	conn, err := tls.Dial("tcp", hub.EnrollAddr, &tls.Config{RootCAs: roots})
	rig.OK(t, err)
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0], conn.OCSPResponse()
}

func fetch(t *testing.T, url string) []byte {
	t.Helper()
	reply, err := http.Get(url)
	rig.OK(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	rig.OK(t, err)
	if reply.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s: %s", url, reply.Status, body)
	}
	return body
}
