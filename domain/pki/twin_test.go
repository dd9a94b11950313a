package pki_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"testing"
	"time"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

func TestATwinAllowsExactlyTheNamesThatItsChainDoes(t *testing.T) {
	ranges := func(cidr string) []*net.IPNet {
		_, network, _ := net.ParseCIDR(cidr)
		return []*net.IPNet{network}
	}
	limits := []x509.Certificate{
		{},
		{PermittedDNSDomains: []string{"example.org", "example.net"}, PermittedDNSDomainsCritical: true},
		{PermittedDNSDomains: []string{"a.example.org"}, PermittedURIDomains: []string{".example.org"}},
		{PermittedDNSDomains: []string{".example.org"}, ExcludedDNSDomains: []string{"b.example.org"}, PermittedIPRanges: ranges("10.0.0.0/8")},
		{PermittedDNSDomains: []string{"badexample.org"}, PermittedURIDomains: []string{"other.test"}, PermittedIPRanges: ranges("10.1.0.0/16")},
	}
	under := func(parent forge.Holder, name string, limit x509.Certificate) forge.Holder {
		limit.Subject, limit.IsCA, limit.BasicConstraintsValid, limit.KeyUsage = pkix.Name{CommonName: name}, true, true, x509.KeyUsageCertSign
		return parent.Issue(t, &limit)
	}
	verifies := func(leaf, anchor, intermediate *x509.Certificate) bool {
		options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
		options.Roots.AddCert(anchor)
		options.Intermediates.AddCert(intermediate)
		_, err := leaf.Verify(options)
		return err == nil
	}
	verdicts := map[bool]int{}
	for i, upper := range limits {
		root := under(forge.Holder{}, "root", upper)
		for j, lower := range limits {
			ca := under(root, "issuing", lower)
			twin := rig.Must(pki.Issuer{Chain: pki.Chain{ca.Cert, root.Cert}, Key: ca.Key}.Twin())
			for _, name := range []string{"", "example.org", "x.a.example.org", "b.example.org", "example.net", "badexample.org", "10.1.0.1", "10.2.0.1"} {
				leaf := ca.Leaf(t, "spiffe://td.example.org/x", x509.ExtKeyUsageServerAuth, func(c *x509.Certificate) {
					if ip := net.ParseIP(name); ip != nil {
						c.URIs, c.IPAddresses = nil, []net.IP{ip}
					} else if name != "" {
						c.URIs, c.DNSNames = nil, []string{name}
					}
				})
				want := verifies(leaf.Cert, root.Cert, ca.Cert)
				if verdicts[want]++; verifies(leaf.Cert, twin, ca.Cert) != want {
					t.Errorf("limits %d over %d: the chain's verdict on %q is %t, and the twin's is not", i, j, name, want)
				}
			}
		}
	}
	if len(verdicts) != 2 {
		t.Errorf("the verdicts are %v", verdicts)
	}
}

func TestATwinIsTheSameEachTimeAndOnlyItsOwnCAs(t *testing.T) {
	root := forge.Root(t, "root")
	ca := root.CA(t, "issuing")
	issuer := pki.Issuer{Chain: pki.Chain{ca.Cert, root.Cert}, Key: ca.Key}
	twin := rig.Must(issuer.Twin())
	rig.OK(t, pki.CheckTwin(twin, ca.Cert))
	if !twin.Equal(rig.Must(issuer.Twin())) {
		t.Error("two twins differ")
	}
	if pki.CheckTwin(ca.Cert, ca.Cert) == nil || pki.CheckTwin(twin, root.CA(t, "issuing").Cert) == nil {
		t.Error("another certificate passes as the twin")
	}
	now := time.Now()
	crl := rig.Must(issuer.SignCRLFor(nil, 1, 100*time.Hour, now))
	if end := rig.Must(x509.ParseRevocationList(crl.DER)).NextUpdate; end.Unix() != now.Add(100*time.Hour).Unix() || !crl.Current(now.Add(99*time.Hour)) {
		t.Errorf("the CRL ends at %s", end)
	}
}
