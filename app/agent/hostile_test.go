package agent_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/adapters/enrollapi/client"
	"cyphers.example/scout/adapters/enrollapi/wire"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

// server is a real TLS listener in front of a hub.
type server struct {
	*httptest.Server
	hub      *lyingHub
	shows    atomic.Pointer[tls.Certificate]
	requests atomic.Int64
	offered  atomic.Pointer[[]string]
	// presented counts the certificates of the last client.
	presented atomic.Int64
	// intercept answers in the hub's place if it returns true, and rewrite edits /enroll's reply.
	intercept func(http.ResponseWriter, *http.Request) bool
	rewrite   func(string) string
}

func chainOf(leaf forge.Holder, rest ...forge.Holder) *tls.Certificate {
	cert := &tls.Certificate{Certificate: [][]byte{leaf.Cert.Raw}, PrivateKey: leaf.Key}
	for _, holder := range rest {
		cert.Certificate = append(cert.Certificate, holder.Cert.Raw)
	}
	return cert
}

func (h *lyingHub) leaf() forge.Holder { return h.leaves[pinOf(h.ca())] }

func listen(t *testing.T, hub *lyingHub) (*server, *scout) {
	s := &server{hub: hub, rewrite: func(body string) string { return body }}
	s.shows.Store(chainOf(hub.leaf(), hub.ca(), hub.root))
	s.Server = httptest.NewUnstartedServer(s)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	unrelated := x509.NewCertPool()
	unrelated.AddCert(forge.Root(t, "unrelated").Cert)
	s.TLS = &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		s.offered.Store(&hello.SupportedProtos)
		return &tls.Config{Certificates: []tls.Certificate{*s.shows.Load()}, ClientAuth: tls.RequestClientCert, ClientCAs: unrelated}, nil
	}}
	s.StartTLS()
	t.Cleanup(s.Close)
	h := newHost(t, hub)
	h.Config.Hub, h.Config.HubURL = client.Dialer{}, s.URL
	return s, h.restart()
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.hub.Lock()
	defer s.hub.Unlock()
	s.requests.Add(1)
	s.presented.Store(int64(len(r.TLS.PeerCertificates)))
	if s.intercept != nil && s.intercept(w, r) {
		return
	}
	if r.URL.Path == wire.HubPath {
		_ = json.NewEncoder(w).Encode(s.hub.info)
		return
	}
	presented := append(r.TLS.PeerCertificates, nil)[0]
	request := value(wire.DecodeRequest(value(io.ReadAll(r.Body))(s.hub.t)))(s.hub.t)
	reply := value(s.hub.enroll(pinOf(s.hub.ca()), presented, request))(s.hub.t)
	_, _ = io.WriteString(w, s.rewrite(string(value(json.Marshal(reply))(s.hub.t))))
}

// atEnrollmentAndRotation runs a test on a new host, and on an enrolled one.
func atEnrollmentAndRotation(t *testing.T, name string, test func(t *testing.T, s *server, h *scout, act func() error)) {
	t.Run(name+"/enrollment", func(t *testing.T) {
		s, h := listen(t, newHub(t))
		test(t, s, h, h.enroll)
	})
	t.Run(name+"/rotation", func(t *testing.T) {
		s, h := listen(t, newHub(t))
		rig.OK(t, h.enroll())
		s.requests.Store(0)
		test(t, s, h, h.rotate)
	})
}

func impostors(t *testing.T) map[string]func(*lyingHub) *tls.Certificate {
	other := forge.Root(t, "issuing")
	const server, client = x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth
	return map[string]func(*lyingHub) *tls.Certificate{
		"another Hub": func(*lyingHub) *tls.Certificate { return chainOf(other.Leaf(t, hubURI, server), other) },
		"a foreign leaf with the real CA appended": func(h *lyingHub) *tls.Certificate {
			return chainOf(other.Leaf(t, hubURI, server), other, h.ca(), h.root)
		},
		"a Scout":                        func(h *lyingHub) *tls.Certificate { return chainOf(h.ca().Leaf(t, agentURI, client), h.ca()) },
		"a client with the Hub's name":   func(h *lyingHub) *tls.Certificate { return chainOf(h.ca().Leaf(t, hubURI, client), h.ca()) },
		"another server under the CA":    func(h *lyingHub) *tls.Certificate { return chainOf(h.ca().Leaf(t, hubURI+"/web", server), h.ca()) },
		"a server straight off the root": func(h *lyingHub) *tls.Certificate { return chainOf(h.root.Leaf(t, hubURI, server), h.ca(), h.root) },
		"an expired Hub": func(h *lyingHub) *tls.Certificate {
			return chainOf(h.ca().Leaf(t, hubURI, server, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Hour) }), h.ca())
		},
	}
}

func TestAnImpostorIsSentNothingAndNothingIsWritten(t *testing.T) {
	for name, impostor := range impostors(t) {
		atEnrollmentAndRotation(t, name, func(t *testing.T, s *server, h *scout, act func() error) {
			s.shows.Store(impostor(s.hub))
			defer h.unchanged(true)()
			fails(t, act(), fault.Trust, "not trusted as your Hub")
			if n := s.requests.Load(); n > 0 {
				t.Errorf("it got %d requests", n)
			}
		})
	}
}

func TestAnImpostorThatStepsInAfterTheLiveDialGetsNoToken(t *testing.T) {
	atEnrollmentAndRotation(t, "swap", func(t *testing.T, s *server, _ *scout, act func() error) {
		impostor := impostors(t)["a foreign leaf with the real CA appended"](s.hub)
		s.intercept = func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("Connection", "close")
			s.shows.Store(impostor)
			return false
		}
		fails(t, act(), fault.Trust, "not trusted as your Hub")
		if n := s.requests.Load(); n != 1 {
			t.Errorf("%d requests were sent", n)
		}
	})
}

func TestNoRedirectIsFollowed(t *testing.T) {
	for _, path := range []string{wire.HubPath, wire.EnrollPath} {
		atEnrollmentAndRotation(t, path, func(t *testing.T, s *server, _ *scout, act func() error) {
			s.intercept = func(w http.ResponseWriter, r *http.Request) bool {
				switch r.URL.Path {
				case "/elsewhere":
					t.Error("the redirect was followed")
				case path:
					http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
				}
				return r.URL.Path != wire.HubPath || path == wire.HubPath
			}
			fails(t, act(), fault.Trust, "redirect")
		})
	}
}

func TestABadReplyLeavesTheIdentityAsItWas(t *testing.T) {
	type lie func(*lyingHub, *message.EnrollReply, pki.Request)
	pemOf := func(certs ...*x509.Certificate) string { return string(pki.EncodeCertificates(certs...)) }
	for text, tell := range map[string]lie{
		"for another key": func(h *lyingHub, r *message.EnrollReply, _ pki.Request) {
			r.Certificate = pemOf(h.forgeCertificate(h.ca(), r.URI, forge.Key(t).Public()))
		},
		"not from the CA": func(h *lyingHub, r *message.EnrollReply, csr pki.Request) {
			r.Certificate = pemOf(h.forgeCertificate(h.root, r.URI, csr.Key))
		},
		"not one certificate": func(h *lyingHub, r *message.EnrollReply, _ pki.Request) { r.Certificate += pemOf(h.ca().Cert) },
		"for another name":    func(_ *lyingHub, r *message.EnrollReply, _ pki.Request) { r.URI += "x" },
		"NATS subject":        func(_ *lyingHub, r *message.EnrollReply, _ pki.Request) { r.AgentID += ".>" },
		"not the pinned one":  func(_ *lyingHub, r *message.EnrollReply, _ pki.Request) { r.SignedPolicy = newHub(t).signedPolicy() },
		"not signed by the":   func(_ *lyingHub, r *message.EnrollReply, _ pki.Request) { r.Policy = newHub(t).policy },
		"for the trust domain": func(h *lyingHub, r *message.EnrollReply, _ pki.Request) {
			r.Policy = value(policy.Next(h.version, spiffeid.RequireTrustDomainFromString("other"), nil, h.now()).Sign(h.signer))(t)
		},
	} {
		atEnrollmentAndRotation(t, text, func(t *testing.T, s *server, h *scout, act func() error) {
			s.hub.tamper = func(reply *message.EnrollReply, csr pki.Request) { tell(s.hub, reply, csr) }
			refusedThenRight(t, s, h, act, text)
		})
	}
	for text, rewrite := range map[string]func(string) string{
		"unknown field":       func(body string) string { return `{"ca_pem":"",` + body[1:] },
		"lacks the field":     func(body string) string { return regexp.MustCompile(`"agent_id":"[^"]*",`).ReplaceAllString(body, "") },
		"not one JSON object": func(body string) string { return body + "{}" },
		"larger than":         func(body string) string { return body + strings.Repeat(" ", wire.MaxReply) },
	} {
		atEnrollmentAndRotation(t, text, func(t *testing.T, s *server, h *scout, act func() error) {
			s.rewrite = rewrite
			refusedThenRight(t, s, h, act, text)
		})
	}
}

func refusedThenRight(t *testing.T, s *server, h *scout, act func() error, text string) {
	before := h.Stored().Cert
	err := act()
	if kind := fault.KindOf(err); kind != fault.Trust && kind != fault.Protocol || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, of kind %d", err, kind)
	}
	if !h.Stored().Cert.Equal(before) {
		t.Error("the certificate changed")
	}
	s.hub.do(func() { s.hub.tamper, s.rewrite = nil, func(body string) string { return body } })
	rig.OK(t, act())
}

func TestAFirstPolicyMustBeCurrent(t *testing.T) {
	s, h := listen(t, newHub(t))
	s.hub.policy = value(policy.Next(0, domain, nil, time.Now().Add(-31*span.Day)).Sign(s.hub.signer))(t)
	fails(t, h.enroll(), fault.Trust, "this clock")
}

func TestARotationCannotTurnAHostIntoAnotherAgent(t *testing.T) {
	s, h := listen(t, newHub(t))
	rig.OK(t, h.enroll())
	s.hub.tamper = func(reply *message.EnrollReply, _ pki.Request) { reply.AgentID = "a2" }
	fails(t, h.rotate(), fault.Trust, "another agent")
	s.hub.tamper = func(reply *message.EnrollReply, csr pki.Request) {
		reply.URI = "spiffe://scout.internal/agent/payroll/" + string(reply.AgentID)
		cert := s.hub.forgeCertificate(s.hub.ca(), reply.URI, csr.Key)
		reply.Certificate = string(pki.EncodeCertificates(cert))
	}
	fails(t, h.rotate(), fault.Trust, "another agent")
}

func TestNothingIsSentWithoutTLS13(t *testing.T) {
	hub := newHub(t)
	sent := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") })
	old, plain := httptest.NewUnstartedServer(sent), httptest.NewServer(sent)
	defer plain.Close()
	old.Config.ErrorLog = log.New(io.Discard, "", 0)
	old.TLS = &tls.Config{MaxVersion: tls.VersionTLS12, Certificates: []tls.Certificate{*chainOf(hub.leaf(), hub.ca())}}
	old.StartTLS()
	defer old.Close()

	h := newHost(t, hub)
	h.Config.Hub, h.Config.HubURL = client.Dialer{}, old.URL
	fails(t, h.restart().enroll(), fault.Protocol, "TLS 1.3")
	_, err := client.Dialer{}.Dial(plain.URL, ports.Handshake{}).Info(t.Context())
	fails(t, err, fault.Usage, "https://")
}

func TestTheHandshakeNamesThePinAndCarriesTheLeafAlone(t *testing.T) {
	s, h := listen(t, newHub(t))
	s.shows.Store(chainOf(s.hub.leaf(), forge.Root(t, "stowaway"), s.hub.root, s.hub.ca()))
	rig.OK(t, h.enroll())
	if want := []string{pki.PinProtocol(h.Config.Pins.CA), "http/1.1"}; !slices.Equal(*s.offered.Load(), want) || s.presented.Load() != 1 {
		t.Errorf("it offered %q, and %d certificates", *s.offered.Load(), s.presented.Load())
	}
	if got := h.files()["ca.crt"]; got != string(pki.EncodeCertificates(s.hub.ca().Cert, s.hub.root.Cert)) {
		t.Errorf("ca.crt holds more or less than the pinned CA and its root:\n%s", got)
	}
}

func TestAKeyThatFailsInAHandshakeIsAKeyStoreError(t *testing.T) {
	_, h := listen(t, newHub(t))
	rig.OK(t, h.enroll())
	h.device.Trouble.Store(errPIN)
	err := h.rotate()
	fails(t, err, fault.KeyStore, "wrong PIN")
	if fault.CodeOf(err) != fault.PINRejected {
		t.Errorf("the code is %q", fault.CodeOf(err))
	}
}
