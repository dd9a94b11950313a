package swtpm

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
)

// Maker is a TPM manufacturer: a root, and under it the CA that certifies each chip.
type Maker struct {
	Root, Issuer *x509.Certificate
	// RootsFile holds both as PEM, for --tpm-roots.
	RootsFile string

	t   testing.TB
	dir string
	key crypto.Signer
}

// NewMaker makes a manufacturer that nobody else trusts.
func NewMaker(t testing.TB) *Maker {
	t.Helper()
	m := &Maker{t: t, dir: rig.ShortTempDir(t)}
	m.Root = m.addCA("Test TPM Root", nil)
	m.Issuer = m.addCA("Test TPM Issuer", m.Root)
	key, err := pki.EncodePrivateKey(m.key)
	if err != nil {
		t.Fatal(err)
	}
	m.RootsFile = m.write("roots.pem", string(pki.EncodeCertificates(m.Root, m.Issuer)))
	m.write("ca.conf", fmt.Sprintf("statedir = %[1]s\ncertserial = %[1]s/serial\nsigningkey = %s\nissuercert = %s\n",
		m.dir, m.write("issuer.key", string(key)), m.write("issuer.pem", string(pki.EncodeCertificates(m.Issuer)))))
	return m
}

// addCA makes a CA under parent, and keeps only the new key.
func (m *Maker) addCA(name string, parent *x509.Certificate) *x509.Certificate {
	m.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		m.t.Fatal(err)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(20, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	if parent == nil {
		parent, m.key = template, key
	}
	cert := m.sign(template, parent, key.Public())
	m.key = key
	return cert
}

// Issue signs a certificate of the test's own design.
func (m *Maker) Issue(template *x509.Certificate, key crypto.PublicKey) *x509.Certificate {
	m.t.Helper()
	return m.sign(template, m.Issuer, key)
}

func (m *Maker) sign(template, parent *x509.Certificate, key crypto.PublicKey) *x509.Certificate {
	m.t.Helper()
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key, m.key)
	if err != nil {
		m.t.Fatal(err)
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		m.t.Fatal(err)
	}
	return cert
}

// Roots returns what RootsFile holds.
func (m *Maker) Roots() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(m.Root)
	pool.AddCert(m.Issuer)
	return pool
}

// Start runs one more TPM from this manufacturer.
func (m *Maker) Start() *TPM {
	m.t.Helper()
	return m.start()
}

func (m *Maker) start(setupFlags ...string) *TPM {
	m.t.Helper()
	rig.Need(m.t, "swtpm_setup", "swtpm_localca")
	tool, _ := exec.LookPath("swtpm_localca")
	config := m.write("setup.conf", fmt.Sprintf("create_certs_tool = %s\ncreate_certs_tool_config = %s/ca.conf\ncreate_certs_tool_options = %s\n",
		tool, m.dir, m.write("ca.options", "")))
	tpm := newTPM(m.t)
	tpm.Maker = m
	setup := exec.Command("swtpm_setup", "--tpm2", "--tpmstate", tpm.dir, "--config", config, "--create-ek-cert", "--pcr-banks", "sha256")
	setup.Args = append(setup.Args, setupFlags...)
	if out, err := setup.CombinedOutput(); err != nil {
		m.t.Fatalf("swtpm_setup: %v\n%s", err, out)
	}
	tpm.Restart()
	return tpm
}

func (m *Maker) write(name, content string) string {
	m.t.Helper()
	path := filepath.Join(m.dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		m.t.Fatal(err)
	}
	return path
}
