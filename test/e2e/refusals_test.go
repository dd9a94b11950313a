package e2e_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/programs"
)

// impostor serves TLS at the URL that it returns, and fails the test if a request reaches it.
func impostor(t *testing.T, config *tls.Config) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("an impostor was sent %s %s", r.Method, r.URL)
	}))
	server.TLS, server.Config.ErrorLog = config, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}

func showing(leaf forge.Holder, chain ...*x509.Certificate) *tls.Config {
	served := tls.Certificate{Certificate: [][]byte{leaf.Cert.Raw}, PrivateKey: leaf.Key}
	for _, cert := range chain {
		served.Certificate = append(served.Certificate, cert.Raw)
	}
	return &tls.Config{Certificates: []tls.Certificate{served}}
}

func chainOf(t *testing.T, scout *programs.Scout) []*x509.Certificate {
	chain, err := pki.ParseCertificates([]byte(read(t, scout.File("ca.crt"))))
	rig.OK(t, err)
	return chain
}

const hubURI = "spiffe://scout.internal/hub"

func TestEachKindOfFailureHasItsExitCodeAndAHintAndCostsNoToken(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	other, expiring, revoked := hub.Enroll(), hub.Invite("--ttl", "1s"), hub.Invite()
	hub.Do("token", "revoke", revoked.ID).OK()
	chain := chainOf(t, other)
	foreign := forge.Root(t, "foreign").Leaf(t, hubURI, x509.ExtKeyUsageServerAuth)
	posing, err := tls.X509KeyPair([]byte(read(t, other.File("agent.crt"))+read(t, other.File("ca.crt"))), []byte(read(t, other.File("agent.key"))))
	rig.OK(t, err)
	oldTLS := showing(foreign)
	oldTLS.MaxVersion = tls.VersionTLS12
	invitation := hub.Invite()
	rig.Eventually(t, "a token to expire", func() bool { return time.Since(expiring.ExpiresAt) > time.Second })

	for _, c := range []struct {
		flag, value string
		kind        fault.Kind
		says        string
	}{
		{"--hub-url", "http://" + hub.EnrollAddr, fault.Usage, "https://"},
		{"--segment", "a/b", fault.Usage, "segment"},
		{"--name", strings.Repeat("n", 254), fault.Usage, "253"},
		{"--hub-url", "https://" + rig.FreeAddr(t), fault.Unreachable, "refused"},
		{"--hub-url", "https://" + hub.PKIAddr, fault.Transport, "TLS"},
		{"--hub-url", "https://" + hub.NATSAddr, fault.Transport, "TLS"},
		{"--ca-fingerprint", invitation.Signer, fault.Trust, invitation.CA},
		{"--ca-fingerprint", pki.CertificateFingerprint(chain[1]).String(), fault.Trust, "root"},
		{"--hub-url", impostor(t, showing(foreign, chain...)), fault.Trust, "Nothing was sent"},
		{"--hub-url", impostor(t, &tls.Config{Certificates: []tls.Certificate{posing}}), fault.Trust, "Nothing was sent"},
		{"--hub-url", impostor(t, oldTLS), fault.Protocol, "TLS"},
		{"--token", "guess", fault.Denied, "token"},
		{"--token", expiring.Token, fault.Denied, "expired"},
		{"--token", revoked.Token, fault.Denied, "revoked"},
		{"--key-store", "tpm:?device=" + t.TempDir() + "/absent", fault.KeyStore, "absent"},
	} {
		scout := programs.NewScout(t)
		scout.Enroll(invitation, c.flag, c.value).Fails(c.kind, c.says, "\nhint: ")
		if c.kind < fault.Denied { // before the live dial has passed
			wroteNothing(t, scout)
		}
	}
	scout := programs.NewScout(t)
	scout.Do("run").Fails(fault.Usage, "token", "--ca-fingerprint", "--policy-signer-fp", "--hub-url")
	write(t, scout.Dir, "a file is in the way")
	scout.Enroll(invitation).Fails(fault.LocalState, "--data-dir")

	rig.OK(t, os.Remove(scout.Dir))
	scout.Enroll(invitation).OK()
}

func TestAWrongSignerPinLeavesNoIdentityAndTheRightOneStillEnrolls(t *testing.T) {
	t.Parallel()
	invitation, scout := programs.StartHub(t).Invite(), programs.NewScout(t)
	scout.Enroll(invitation, "--policy-signer-fp", invitation.CA).Fails(fault.Trust, "signer")
	if _, err := os.Stat(scout.File("agent.crt")); err == nil {
		t.Fatal("it is enrolled")
	}
	// The URL and the CA's pin are remembered from the attempt.
	scout.Do("enroll", "--token", invitation.Token, "--policy-signer-fp", invitation.Signer).OK()
}

func TestScoutDoesNotStartOnFilesThatItCannotTrustAndLeavesThemAlone(t *testing.T) {
	t.Parallel()
	scout := programs.StartHub(t).Enroll()
	for _, c := range []struct {
		file, content string
		kind          fault.Kind
	}{
		{"ca.crt", string(pki.EncodeCertificates(forge.Root(t, "foreign").Cert)), fault.Trust},
		{"agent.crt", "", fault.LocalState},
		{"state.json", `{"agent_id": `, fault.LocalState},
		{"state.json", `{"format": 2}`, fault.LocalState},
	} {
		path := scout.File(c.file)
		whole := read(t, path)
		write(t, path, c.content)
		scout.Do("run").Fails(c.kind, c.file, "\nhint: ")
		if read(t, path) != c.content {
			t.Errorf("%s was overwritten", c.file)
		}
		write(t, path, whole)
	}
	scout.Do("run", "--ca-fingerprint", strings.Repeat("ab", 32)).Fails(fault.Trust, "pin")

	awaitHealthy(t, scout.Run())
	scout.Do("run").Fails(fault.LocalState, "locked")
	scout.Stop().OK()
}
