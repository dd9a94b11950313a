package outside_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// judge is OpenSSL in a folder with a Hub's root.pem and issuing.pem. It trusts that root alone.
type judge struct {
	t   *testing.T
	dir string
}

const trust = "-CAfile root.pem -no-CApath -no-CAstore"

func newJudge(t *testing.T, hub *programs.Hub) judge {
	t.Helper()
	rig.Need(t, "openssl")
	j := judge{t, t.TempDir()}
	issuing, root := authorities(t, hub)
	j.save("issuing.pem", "CERTIFICATE", issuing.Raw)
	j.save("root.pem", "CERTIFICATE", root.Raw)
	return j
}

func (j judge) save(name, kind string, der []byte) {
	j.t.Helper()
	rig.OK(j.t, os.WriteFile(filepath.Join(j.dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
}

// says reads the words and not the exit code, since `crl` and `ocsp` exit with 0 on bad news.
func (j judge) says(line string, texts ...string) string {
	j.t.Helper()
	result := programs.Command{Args: append([]string{"openssl"}, strings.Fields(line)...), Dir: j.dir}.Run(j.t)
	said := result.Stdout + result.Stderr
	for _, text := range texts {
		if !strings.Contains(said, text) {
			j.t.Fatalf("openssl %s does not say %q:\n%s", line, text, said)
		}
	}
	return said
}

func (j judge) verifies(cert *x509.Certificate, options, verdict string) {
	j.t.Helper()
	j.save("cert.pem", "CERTIFICATE", cert.Raw)
	j.says("verify -x509_strict -check_ss_sig -auth_level 3 "+trust+" -untrusted issuing.pem "+options+" cert.pem", verdict)
}

// finds asks the CRL and the OCSP responder that the certificate itself names.
func (j judge) finds(cert *x509.Certificate, status string) {
	j.t.Helper()
	j.save("list.pem", "X509 CRL", fetch(j.t, cert.CRLDistributionPoints[0]))
	list := j.says("crl -in list.pem -CAfile issuing.pem -noout -text", "verify OK")
	if listed := strings.Contains(list, fmt.Sprintf("Serial Number: %X\n", cert.SerialNumber)); listed != (status == "revoked") {
		j.t.Errorf("the certificate %X should be %s:\n%s", cert.SerialNumber, status, list)
	}
	j.verifies(cert, "-crl_check -CRLfile list.pem", map[string]string{"good": "cert.pem: OK", "revoked": "certificate revoked"}[status])
	for _, digest := range []string{"-sha1", "-sha256"} {
		answer := j.says("ocsp "+trust+" -issuer issuing.pem "+digest+" -cert cert.pem -url "+cert.OCSPServer[0],
			"Response verify OK", "cert.pem: "+status)
		if strings.Contains(answer, "Status times invalid") {
			j.t.Errorf("the answer is not current:\n%s", answer)
		}
	}
}

func TestOpenSSLVerifiesEachCertificateForItsOwnPurposeOnly(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t).Init("--host", "hub.example.org").Serve()
	j := newJudge(t, hub)
	issuing, root := authorities(t, hub)
	server, _ := served(t, hub)
	client := leafOf(t, hub.Enroll())

	j.verifies(root, "", "cert.pem: OK")
	j.verifies(issuing, "-purpose crlsign", "cert.pem: OK")
	j.verifies(server, "-purpose sslserver -verify_hostname hub.example.org -verify_ip 127.0.0.1", "cert.pem: OK")
	j.verifies(client, "-purpose sslclient", "cert.pem: OK")
	j.verifies(server, "-purpose sslclient", "certificate purpose")
	j.verifies(client, "-purpose sslserver", "certificate purpose")
}

func TestOpenSSLSeesAnAgentsRevocationAtOnce(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	j, scout, bystander := newJudge(t, hub), hub.Enroll(), leafOf(t, hub.Enroll())
	retired := leafOf(t, scout)
	scout.Do("rotate").OK()
	active := leafOf(t, scout)
	j.finds(retired, "good")
	j.finds(active, "good")

	hub.Do("agent", "revoke", scout.Status().AgentID).OK()
	j.finds(retired, "revoked")
	j.finds(active, "revoked")
	j.finds(bystander, "good")
}

func TestOpenSSLAcceptsTheStapleAndSeesTheHubsCertificateRevoked(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	j := newJudge(t, hub)
	current := func() *x509.Certificate {
		leaf, staple := served(t, hub)
		j.finds(leaf, "good")
		rig.OK(t, os.WriteFile(filepath.Join(j.dir, "staple.der"), staple, 0o600))
		j.says("ocsp "+trust+" -issuer issuing.pem -cert cert.pem -no_nonce -respin staple.der", "Response verify OK", "cert.pem: good")
		return leaf
	}
	first := current()
	hub.Do("cert", "revoke", first.SerialNumber.Text(16)).OK()
	j.finds(first, "revoked")
	rig.Eventually(t, "the Hub to replace its certificate", func() bool {
		leaf, _ := served(t, hub)
		return !leaf.Equal(first)
	})
	current()
}
