package pki_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig/forge"
)

const hubName = "spiffe://scout.internal/hub"

func certsOf(holders ...forge.Holder) []*x509.Certificate {
	var certs []*x509.Certificate
	for _, holder := range holders {
		certs = append(certs, holder.Cert)
	}
	return certs
}

func pinOf(holder forge.Holder) pki.Fingerprint { return pki.CertificateFingerprint(holder.Cert) }

func TestTheChainHoldsOnlyWhatIssuedThePinnedCA(t *testing.T) {
	root := forge.Root(t, "root")
	ca, stranger := root.CA(t, "ca"), forge.Root(t, "root")
	hub := ca.Leaf(t, hubName, x509.ExtKeyUsageServerAuth)
	chain, err := pki.HubChain(certsOf(hub, stranger, root, ca), pinOf(ca), time.Now())
	if err != nil || !slices.Equal(chain, certsOf(ca, root)) {
		t.Errorf("got %d certificates, %v; want the CA and its root", len(chain), err)
	}
}

func TestScoutRefusesAllButItsHub(t *testing.T) {
	root := forge.Root(t, "root")
	ca, foreign := root.CA(t, "ca"), forge.Root(t, "ca")
	sub := ca.CA(t, "sub")
	server := func(issuer forge.Holder, uri string, edits ...func(*x509.Certificate)) forge.Holder {
		return issuer.Leaf(t, uri, x509.ExtKeyUsageServerAuth, edits...)
	}
	hub := server(ca, hubName)
	scout := ca.Leaf(t, "spiffe://scout.internal/agent/default/a", x509.ExtKeyUsageClientAuth)
	early := server(ca, hubName, func(c *x509.Certificate) {
		c.NotBefore, c.NotAfter = time.Date(2090, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(2091, 1, 1, 0, 0, 0, 0, time.UTC)
	})
	for name, c := range map[string]struct {
		served []forge.Holder
		pin    forge.Holder
		says   string
	}{
		"nothing served":                  {nil, ca, "matches the pin"},
		"another CA":                      {[]forge.Holder{server(foreign, hubName), foreign}, ca, pinOf(foreign).String()},
		"a foreign leaf with the real CA": {[]forge.Holder{server(foreign, hubName), foreign, ca}, ca, "does not validate"},
		"a Scout's certificate":           {[]forge.Holder{scout, ca}, ca, "as a server's"},
		"a client's with the Hub's name":  {[]forge.Holder{ca.Leaf(t, hubName, x509.ExtKeyUsageClientAuth), ca}, ca, "as a server's"},
		"a leaf that a Scout signed":      {[]forge.Holder{server(scout, hubName), scout, ca}, ca, "does not validate"},
		"a pin of the Scout that signed":  {[]forge.Holder{server(scout, hubName), scout, ca}, scout, "does not validate"},
		"another server under the CA":     {[]forge.Holder{server(ca, "spiffe://scout.internal/web"), ca}, ca, "/hub"},
		"a leaf from a CA further down":   {[]forge.Holder{server(sub, hubName), sub, ca}, ca, "above the issuing CA"},
		"a pin of the root":               {[]forge.Holder{hub, ca, root}, root, "the root"},
		"a pin of the leaf":               {[]forge.Holder{hub, ca, root}, hub, "own leaf"},
		"a chain without end":             {append([]forge.Holder{hub, ca}, slices.Repeat([]forge.Holder{foreign}, 15)...), ca, "17 certificates"},
		"a leaf that is not valid yet":    {[]forge.Holder{early, ca}, ca, "2090-01-01T00:00:00Z"},
	} {
		_, err := pki.HubChain(certsOf(c.served...), pinOf(c.pin), time.Now())
		if fault.KindOf(err) != fault.Trust || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: got %v, want a trust error with %q", name, err, c.says)
		}
	}
}

func TestOperatorsPinALeafOrAnyCAAboveIt(t *testing.T) {
	root := forge.Root(t, "root")
	ca := root.CA(t, "ca")
	hub := ca.Leaf(t, hubName, x509.ExtKeyUsageServerAuth)
	web := ca.Leaf(t, "https://web", x509.ExtKeyUsageServerAuth, func(c *x509.Certificate) { c.DNSNames = []string{"hub.example.org"} })
	for name, c := range map[string]struct {
		leaf, pin forge.Holder
		host      string
		accepted  bool
	}{
		"the leaf":                   {web, web, "10.0.0.1", true},
		"the Hub's CA":               {hub, ca, "10.0.0.1", true},
		"the root, wrong name":       {hub, root, "10.0.0.1", false},
		"a company's CA, right name": {web, root, "hub.example.org", true},
		"a company's CA, wrong name": {web, root, "other.example.org", false},
		"a Scout":                    {ca.Leaf(t, hubName, x509.ExtKeyUsageClientAuth), ca, "10.0.0.1", false},
		"a foreign leaf":             {forge.Root(t, "ca").Leaf(t, hubName, x509.ExtKeyUsageServerAuth), ca, "10.0.0.1", false},
		"a pinned leaf, appended":    {forge.Root(t, "ca").Leaf(t, hubName, x509.ExtKeyUsageServerAuth), hub, "10.0.0.1", false},
	} {
		err := pki.VerifyAdmin(certsOf(c.leaf, hub, ca, root), pinOf(c.pin), c.host, time.Now())
		if (err == nil) != c.accepted || err != nil && fault.KindOf(err) != fault.Trust {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAScoutsCertificateIsForAP384ClientWithOneName(t *testing.T) {
	ca := forge.Root(t, "ca")
	const name = "spiffe://scout.internal/agent/default/a"
	if err := pki.CheckScout(ca.Leaf(t, name, x509.ExtKeyUsageClientAuth).Cert, ca.Cert); err != nil {
		t.Fatal(err)
	}
	for what, edit := range map[string]func(*x509.Certificate){
		"a CA":         func(c *x509.Certificate) { c.IsCA = true },
		"a server too": func(c *x509.Certificate) { c.ExtKeyUsage = append(c.ExtKeyUsage, x509.ExtKeyUsageServerAuth) },
		"two names":    func(c *x509.Certificate) { c.URIs = append(c.URIs, c.URIs[0]) },
		"a P-256 key":  func(c *x509.Certificate) { c.PublicKey = &ecdsa.PublicKey{Curve: elliptic.P256()} },
	} {
		cert := ca.Leaf(t, name, x509.ExtKeyUsageClientAuth).Cert
		edit(cert)
		if err := pki.CheckScout(cert, ca.Cert); fault.KindOf(err) != fault.Trust {
			t.Errorf("%s: got %v", what, err)
		}
	}
}

func TestAPinSurvivesALPN(t *testing.T) {
	pin := pinOf(forge.Root(t, "ca"))
	if got := pki.NamedPin([]string{"http/1.1", "scout-ca-zz", pki.PinProtocol(pin)}); got != pin {
		t.Errorf("got %s, want %s", got, pin)
	}
	if got := pki.NamedPin([]string{"h2", "scout-ca-00"}); !got.IsZero() {
		t.Errorf("got %s from no pin", got)
	}
}
