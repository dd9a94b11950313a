package operators

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/programs"
)

func pinOf(cert *x509.Certificate) string { return pki.CertificateFingerprint(cert).String() }

func (h *remoteHub) list(addr string, trust ...string) programs.Result {
	h.t.Helper()
	return remote(addr, "alice", password, append([]string{"user", "list"}, trust...)...).Run(h.t)
}

// renamed is the same port under a name that no certificate here holds.
func renamed(addr string) string { return strings.Replace(addr, "127.0.0.1", "localhost", 1) }

func TestARemoteCommandKnowsTheHubByALeafPinACAPinOrACAFile(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	h.addUser("alice", "admin")
	conn := rig.Must(tls.Dial("tcp", h.AdminAddr, h.trust()))
	served := conn.ConnectionState().PeerCertificates
	conn.Close()
	addr, caFile, stranger := via(t, remoteIP(t), h.AdminAddr), fileHolding(t, h.caPEM), forge.Root(t, "stranger").Cert

	for _, cert := range served[:2] { // the leaf and its issuer
		h.list(renamed(addr), "--ca-fingerprint", pinOf(cert)).OK()
	}
	// The root may stand above other deployments too.
	h.list(addr, "--ca-fingerprint", pinOf(served[2])).OK()
	h.list(renamed(addr), "--ca-fingerprint", pinOf(served[2])).Fails(fault.Trust, "localhost")
	h.list(addr, "--ca-file", caFile).OK()
	h.list(renamed(addr), "--ca-file", caFile).Fails(fault.Trust, "localhost")
	h.list(addr, "--ca-fingerprint", pinOf(stranger)).Fails(fault.Trust)
	h.list(addr, "--ca-file", fileHolding(t, pki.EncodeCertificates(stranger))).Fails(fault.Trust)
	h.list(addr).Fails(fault.Usage, "--ca-fingerprint", "--ca-file")
	h.list(addr, "--ca-file", caFile, "--ca-fingerprint", h.pin).Fails(fault.Usage, "one of")
}

func TestTheAdminPortServesASuppliedCertificate(t *testing.T) {
	t.Parallel()
	root := forge.Root(t, "Acme Root")
	issuing := root.CA(t, "Acme Servers")
	leaf := issuing.Leaf(t, "urn:acme:web", x509.ExtKeyUsageServerAuth, func(c *x509.Certificate) { c.IPAddresses = []net.IP{loopback()} })
	chain, key := pki.EncodeCertificates(issuing.Cert, leaf.Cert), rig.Must(pki.EncodePrivateKey(leaf.Key))
	h := startHub(t, "--admin-cert", fileHolding(t, chain), "--admin-key", fileHolding(t, key))
	h.addUser("alice", "admin") // commands on the Hub's host still need no flags

	rootFile := fileHolding(t, pki.EncodeCertificates(root.Cert))
	h.list(h.AdminAddr, "--ca-file", rootFile).OK()
	h.list(renamed(h.AdminAddr), "--ca-fingerprint", pinOf(leaf.Cert)).OK()
	h.list(h.AdminAddr, "--ca-fingerprint", pinOf(issuing.Cert)).OK()
	// That CA signs other servers too.
	h.list(renamed(h.AdminAddr), "--ca-fingerprint", pinOf(issuing.Cert)).Fails(fault.Trust, "localhost")
	h.list(h.AdminAddr, "--ca-fingerprint", h.pin).Fails(fault.Trust)
	h.Enroll()

	h.Stop().OK()
	h.Start("--admin-cert", fileHolding(t, chain), "--admin-key", fileHolding(t, rig.Must(pki.EncodePrivateKey(root.Key)))).Wait().Fails(fault.Usage, "does not match")
	h.Start("--admin-key", fileHolding(t, key)).Wait().Fails(fault.Usage, "--admin-cert")
	h.Serve("--admin-cert", fileHolding(t, slices.Concat(key, chain)))
	h.list(h.AdminAddr, "--ca-file", rootFile).OK()
}
