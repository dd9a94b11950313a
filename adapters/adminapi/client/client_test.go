package client

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

// peer is a server that notes whether a password reached it.
type peer struct {
	*httptest.Server
	asked atomic.Bool
}

func newPeer(t *testing.T, config *tls.Config, answer http.HandlerFunc) *peer {
	p := &peer{}
	p.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.asked.Store(true)
		answer(w, r)
	}))
	p.Config.ErrorLog = log.New(io.Discard, "", 0)
	if p.TLS = config; config == nil {
		p.Start()
	} else {
		p.StartTLS()
	}
	t.Cleanup(p.Close)
	return p
}

func agree(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") }

func serving(leaf forge.Holder, chain ...forge.Holder) *tls.Config {
	certificate := tls.Certificate{Certificate: [][]byte{leaf.Cert.Raw}, PrivateKey: leaf.Key}
	for _, ca := range chain {
		certificate.Certificate = append(certificate.Certificate, ca.Cert.Raw)
	}
	return &tls.Config{Certificates: []tls.Certificate{certificate}}
}

func serverLeaf(t *testing.T, ca forge.Holder, path string, ips ...net.IP) forge.Holder {
	return ca.Leaf(t, "spiffe://scout.internal"+path, x509.ExtKeyUsageServerAuth, func(c *x509.Certificate) { c.IPAddresses = ips })
}

func pinned(h forge.Holder) Config  { return Config{Pin: pki.CertificateFingerprint(h.Cert)} }
func trusted(h forge.Holder) Config { return Config{CAs: []*x509.Certificate{h.Cert}} }

func ask(t *testing.T, config Config, addr string) error {
	config.URL = cmp.Or(config.URL, addr)
	c, err := New(config)
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = Call(t.Context(), c, wire.WhoAmI, wire.None{})
	return err
}

func TestAPasswordGoesOnlyToAServerThatProvedItself(t *testing.T) {
	root, foreign := forge.Root(t, "root"), forge.Root(t, "foreign")
	ca, loopback := root.CA(t, "ca"), net.IPv4(127, 0, 0, 1)
	hub, named, unnamed := serverLeaf(t, ca, "/hub"), serverLeaf(t, ca, "/web", loopback), serverLeaf(t, ca, "/web")
	impostor := serverLeaf(t, foreign, "/hub", loopback)
	sibling := root.CA(t, "another deployment")
	siblingHub := serverLeaf(t, sibling, "/hub", net.IPv4(192, 0, 2, 1))
	old := serving(hub, ca)
	old.MaxVersion = tls.VersionTLS12

	for name, c := range map[string]struct {
		server *tls.Config
		client Config
		want   fault.Kind
	}{
		"a pin of the issuing CA":            {serving(hub, ca, root), pinned(ca), 0},
		"a pin of the root, and the name":    {serving(serverLeaf(t, ca, "/hub", loopback), ca, root), pinned(root), 0},
		"a pin of the root without the name": {serving(hub, ca, root), pinned(root), fault.Trust},
		"a sibling Hub that appends our CA":  {serving(siblingHub, sibling, ca, root), pinned(ca), fault.Trust},
		"a CA file above a sibling Hub":      {serving(siblingHub, sibling, root), trusted(root), fault.Trust},
		"a pin of the leaf":                  {serving(unnamed), pinned(unnamed), 0},
		"a supplied leaf with the name":      {serving(named, ca), pinned(ca), 0},
		"a CA file and the name":             {serving(named, ca), trusted(root), 0},
		"another server of the pinned CA":    {serving(unnamed, ca), pinned(ca), fault.Trust},
		"the pinned CA appended to its own":  {serving(impostor, ca), pinned(ca), fault.Trust},
		"the pinned leaf appended":           {serving(impostor, hub), pinned(hub), fault.Trust},
		"another CA":                         {serving(impostor, foreign), pinned(ca), fault.Trust},
		"a Scout":                            {serving(ca.Leaf(t, "spiffe://scout.internal/hub", x509.ExtKeyUsageClientAuth), ca), pinned(ca), fault.Trust},
		"a CA file without the name":         {serving(hub, ca), trusted(root), fault.Trust},
		"a CA file of another CA":            {serving(impostor, foreign), trusted(root), fault.Trust},
		"plain HTTP":                         {nil, pinned(ca), fault.Transport},
		"TLS 1.2":                            {old, pinned(ca), fault.Protocol},
		"neither a pin nor a CA file":        {serving(named, ca), Config{}, fault.Usage},
		"a port on which no server listens":  {nil, Config{URL: rig.FreeAddr(t), Pin: pinned(ca).Pin}, fault.Unreachable},
		"both a pin and a CA file, together": {serving(named, ca), Config{Pin: pinned(ca).Pin, CAs: trusted(root).CAs}, fault.Usage},
	} {
		t.Run(name, func(t *testing.T) {
			server := newPeer(t, c.server, agree)
			err := ask(t, c.client, server.Listener.Addr().String())
			if fault.KindOf(err) != c.want || server.asked.Load() != (c.want == 0) || err != nil && fault.HintOf(err) == "" {
				t.Errorf("kind %d, want %d; asked: %t; %v", fault.KindOf(err), c.want, server.asked.Load(), err)
			}
		})
	}
}

func TestARedirectIsNotFollowed(t *testing.T) {
	ca := forge.Root(t, "ca")
	next := newPeer(t, nil, agree)
	first := newPeer(t, serving(serverLeaf(t, ca, "/hub"), ca), http.RedirectHandler(next.URL, http.StatusTemporaryRedirect).ServeHTTP)
	if err := ask(t, pinned(ca), first.URL); fault.KindOf(err) != fault.Trust || next.asked.Load() {
		t.Errorf("followed: %t; %v", next.asked.Load(), err)
	}
}

// inOwnProcess runs the test again alone, for what Go reads from the environment only once.
func inOwnProcess(t *testing.T) bool {
	const mark = "TEST_IN_OWN_PROCESS"
	if os.Getenv(mark) != "" {
		return true
	}
	again := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	again.Env = append(os.Environ(), mark+"=1")
	if out, err := again.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

func TestTheSystemsRootsCountForNothing(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	public, ours := forge.Root(t, "public"), forge.Root(t, "ours")
	roots := filepath.Join(t.TempDir(), "roots.pem")
	if err := os.WriteFile(roots, pki.EncodeCertificates(public.Cert), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("SSL_CERT_FILE", roots)
	leaf := serverLeaf(t, public, "/hub", net.IPv4(127, 0, 0, 1))
	if _, err := leaf.Cert.Verify(x509.VerifyOptions{}); err != nil {
		t.Fatalf("the system does not trust the test's root: %v", err)
	}
	server := newPeer(t, serving(leaf), agree)
	for _, config := range []Config{pinned(ours), trusted(ours)} {
		if err := ask(t, config, server.URL); fault.KindOf(err) != fault.Trust {
			t.Error(err)
		}
	}
}

func TestADirectClientPassesOverTheProxy(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	ca := forge.Root(t, "ca")
	server, proxy := newPeer(t, serving(serverLeaf(t, ca, "/hub"), ca), agree), newPeer(t, nil, http.NotFound)
	t.Setenv("HTTPS_PROXY", proxy.URL)
	t.Setenv("NO_PROXY", "none.invalid")
	// Go never proxies a loopback address. This one reaches the same socket.
	addr := strings.Replace(server.URL, "127.0.0.1", "0.0.0.0", 1)
	config := pinned(ca)
	config.Direct = true
	if err := ask(t, config, addr); err != nil || proxy.asked.Load() {
		t.Errorf("direct: proxied %t, %v", proxy.asked.Load(), err)
	}
	if err := ask(t, pinned(ca), addr); !proxy.asked.Load() {
		t.Errorf("an ordinary client did not use the proxy: %v", err)
	}
}

func TestURLsAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{
		"hub.example.org":               "https://hub.example.org:7444",
		" HTTPS://hub.example.org/\r\n": "https://hub.example.org:7444", //nolint:gocritic // as it is pasted
		"hub:9000":                      "https://hub:9000",
		"https://[2001:db8::1]":         "https://[2001:db8::1]:7444",
		"[::1]:443/":                    "https://[::1]:443",
	} {
		if got, err := ParseURL(typed); err != nil || got.String() != want {
			t.Errorf("%q became %v, %v", typed, got, err)
		}
	}
	for _, typed := range []string{"", "http://hub", "https://alice:hunter2@hub", "alice:hunter2@hub:x", "https://hub/v1", "hub:0", "hub:70000", "2001:db8::1"} {
		if _, err := ParseURL(typed); fault.KindOf(err) != fault.Usage || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", typed, err)
		}
	}
}

func FuzzParseURL(f *testing.F) {
	f.Add("https://[fe80::1%25eth0]:1/")
	f.Add("hub")
	f.Fuzz(func(t *testing.T, typed string) {
		if got, err := ParseURL(typed); err == nil && (got.Scheme != "https" || got.User != nil || got.Port() == "") {
			t.Errorf("accepted %v", got)
		}
	})
}
