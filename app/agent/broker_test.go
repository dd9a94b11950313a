package agent_test

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"golang.org/x/crypto/ocsp"

	natsclient "cyphers.example/scout/adapters/nats/client"
	pkiclient "cyphers.example/scout/adapters/pkiapi/client"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

// broker is a real nats-server with a PKI port beside it. It admits any client certificate.
type broker struct {
	*natsserver.Server
	t       *testing.T
	hub     *lyingHub
	leaf    forge.Holder
	shows   atomic.Pointer[tls.Certificate]
	named   atomic.Pointer[pki.Fingerprint]
	crl     atomic.Pointer[[]byte]
	fetches atomic.Int64
}

func startBroker(t *testing.T) *broker {
	b := &broker{t: t, hub: newHub(t)}
	port := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		b.fetches.Add(1)
		if *b.crl.Load() == nil {
			panic(http.ErrAbortHandler)
		}
		_, _ = w.Write(*b.crl.Load())
	}))
	t.Cleanup(port.Close)
	b.leaf = b.hub.ca().Leaf(t, hubURI, x509.ExtKeyUsageServerAuth, func(c *x509.Certificate) { c.CRLDistributionPoints = []string{port.URL} })
	b.show(nil, nil)
	config := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		b.named.Store(new(pki.NamedPin(hello.SupportedProtos)))
		return &tls.Config{Certificates: []tls.Certificate{*b.shows.Load()}, ClientAuth: tls.RequireAnyClientCert}, nil
	}}
	b.Server = value(natsserver.NewServer(&natsserver.Options{
		Host: "127.0.0.1", Port: -1, NoLog: true, NoSigs: true, TLSConfig: config, TLSTimeout: rig.Timeout.Seconds(),
		DisableShortFirstPing: true,
	}))(t)
	b.Start()
	t.Cleanup(b.Shutdown)
	if !b.ReadyForConnections(rig.Timeout) {
		t.Fatal("nats-server did not start")
	}
	b.hub.info.Brokers = []string{"tls://" + b.Addr().String()}
	return b
}

func (b *broker) show(staple, crl []byte) {
	cert := chainOf(b.leaf, b.hub.ca())
	cert.OCSPStaple = staple
	b.shows.Store(cert)
	b.crl.Store(&crl)
}

func (b *broker) host(t *testing.T, check policy.RevocationCheck) *scout {
	b.hub.do(func() { b.hub.setRules(ruleOf(check)) })
	h := newHost(t, b.hub)
	h.Config.Broker, h.Config.CRLs = natsclient.Dialer{}, pkiclient.CRLs{}
	rig.OK(t, h.restart().enroll())
	return h
}

func (b *broker) staple(by forge.Holder, about *x509.Certificate, status int, age time.Duration) []byte {
	at := time.Now().Add(-age)
	response := ocsp.Response{Status: status, SerialNumber: about.SerialNumber, ThisUpdate: at, NextUpdate: at.Add(span.Day), RevokedAt: at}
	if !by.Cert.IsCA {
		response.Certificate = by.Cert
	}
	return value(ocsp.CreateResponse(b.hub.ca().Cert, by.Cert, response, by.Key))(b.t)
}

func (b *broker) list(by forge.Holder, age time.Duration, revoked ...*x509.Certificate) []byte {
	at := time.Now().Add(-age)
	list := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: at, NextUpdate: at.Add(span.Day)}
	for _, cert := range revoked {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries, x509.RevocationListEntry{SerialNumber: cert.SerialNumber, RevocationTime: at})
	}
	return value(x509.CreateRevocationList(rand.Reader, list, by.Cert, by.Key))(b.t)
}

func (h *scout) connects() error {
	link, err := h.Connect(h.t.Context())
	if err == nil {
		link.Close()
	}
	return err
}

func TestEachRevocationCheckAgainstEachKindOfEvidence(t *testing.T) {
	b := startBroker(t)
	ca, leaf, scout := b.hub.ca(), b.leaf.Cert, b.hub.ca().Leaf(t, agentURI, x509.ExtKeyUsageClientAuth)
	const fresh, stale = time.Hour, 25 * time.Hour
	evidence := map[string]struct {
		staple, crl []byte
		verdict     pki.Verdict
	}{
		"good staple, PKI port blocked":     {b.staple(ca, leaf, ocsp.Good, fresh), nil, pki.Good},
		"revoked staple, clean CRL":         {b.staple(ca, leaf, ocsp.Revoked, fresh), b.list(ca, fresh), pki.Revoked},
		"no staple, clean CRL":              {nil, b.list(ca, fresh, scout.Cert), pki.Good},
		"no staple, listed in the CRL":      {nil, b.list(ca, fresh, leaf), pki.Revoked},
		"stale staple, listed in the CRL":   {b.staple(ca, leaf, ocsp.Good, stale), b.list(ca, fresh, leaf), pki.Revoked},
		"no staple, PKI port blocked":       {nil, nil, pki.Undetermined},
		"stale staple":                      {b.staple(ca, leaf, ocsp.Good, stale), nil, pki.Undetermined},
		"staple for another certificate":    {b.staple(ca, scout.Cert, ocsp.Good, fresh), nil, pki.Undetermined},
		"staple signed by a Scout":          {b.staple(scout, leaf, ocsp.Good, fresh), nil, pki.Undetermined},
		"staple signed by the Hub's leaf":   {b.staple(b.leaf, leaf, ocsp.Good, fresh), nil, pki.Undetermined},
		"no staple, stale CRL":              {nil, b.list(ca, stale), pki.Undetermined},
		"no staple, CRL from some other CA": {nil, b.list(forge.Root(t, "issuing"), fresh), pki.Undetermined},
	}
	const accept, reject, warn = "accept", "reject", "accept with a warning"
	for check, table := range map[policy.RevocationCheck]map[pki.Verdict]string{
		policy.Required: {pki.Good: accept, pki.Revoked: reject, pki.Undetermined: reject},
		policy.SoftFail: {pki.Good: accept, pki.Revoked: reject, pki.Undetermined: warn},
		policy.NoCheck:  {pki.Good: accept, pki.Revoked: accept, pki.Undetermined: accept},
	} {
		h := b.host(t, check)
		for name, e := range evidence {
			b.show(e.staple, e.crl)
			stop := h.restart().Start()
			var status agent.Status
			rig.Eventually(t, "an outcome", func() bool {
				status = h.Status()
				return status.Connected || len(status.Warnings) > 0 && status.Warnings[0].Code == agent.NotConnected
			})
			got := fmt.Sprint(status.Warnings)
			switch {
			case !status.Connected && strings.Contains(got, "revoked"):
				got = reject
			case len(status.Warnings) == 0:
				got = accept
			case status.Connected && status.Warnings[0].Code == agent.RevocationUnknown:
				got = warn
			}
			if got != table[e.verdict] {
				t.Errorf("%s with %s: got %s, want %s", check, name, got, table[e.verdict])
			}
			rig.OK(t, stop())
		}
	}
}

func TestTheCRLIsKeptUntilItsNextUpdate(t *testing.T) {
	b := startBroker(t)
	b.show(nil, b.list(b.hub.ca(), time.Hour))
	h := b.host(t, policy.Required)
	rig.OK(t, h.connects())
	b.show(nil, nil)
	rig.OK(t, h.connects())
	if n := b.fetches.Load(); n != 1 {
		t.Errorf("%d fetches", n)
	}
	h.Skew.Store(int64(span.Day))
	fails(t, h.connects(), fault.Trust, "no CRL")
}

func TestACRLOverTheLimitIsNotRead(t *testing.T) {
	b := startBroker(t)
	b.show(nil, make([]byte, 32<<20+1))
	h := b.host(t, policy.Required)
	rig.Eventually(t, "a fetch that ends at the limit, not for lack of time", func() bool {
		err := h.connects()
		fails(t, err, fault.Trust, "")
		return strings.Contains(err.Error(), "larger than")
	})
}

func TestAnImpostorOnNATSIsRefusedEvenWithoutARevocationCheck(t *testing.T) {
	b := startBroker(t)
	h := b.host(t, policy.NoCheck)
	all := impostors(t)
	all["a Hub that the policy does not name"] = func(h *lyingHub) *tls.Certificate {
		return chainOf(h.ca().Leaf(t, "spiffe://other.internal/hub", x509.ExtKeyUsageServerAuth), h.ca())
	}
	for name, impostor := range all {
		b.shows.Store(impostor(b.hub))
		if err := h.connects(); fault.KindOf(err) != fault.Trust {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if named := *b.named.Load(); named != h.Config.Pins.CA {
		t.Errorf("the handshake named %q", named)
	}
}

func TestAKeyThatFailsOnNATSIsAKeyStoreError(t *testing.T) {
	h := startBroker(t).host(t, policy.NoCheck)
	h.device.Trouble.Store(errUnavailable)
	fails(t, h.connects(), fault.KeyStore, "the device is unavailable")
}

func TestAScoutListensBeforeItsFirstHeartbeatAndKeepsToItsSubjects(t *testing.T) {
	b := startBroker(t)
	h := b.host(t, policy.NoCheck)
	conn := value(nats.Connect("", nats.InProcessServer(b.Server), nats.Timeout(rig.Timeout)))(t)
	defer conn.Close()
	heard := value(conn.SubscribeSync("scout.*.>"))(t)
	rig.OK(t, conn.Flush())
	own := "scout." + string(h.Status().AgentID) + "."
	next := func(subject string) *nats.Msg {
		t.Helper()
		for {
			msg := value(heard.NextMsg(rig.Timeout))(t)
			if msg.Subject == subject {
				return msg
			}
			if msg.Subject != own+"command" && msg.Subject != own+"heartbeat" {
				t.Fatalf("got %s while waiting for %s", msg.Subject, subject)
			}
		}
	}
	h.Start()
	if beat := next(own + "heartbeat"); !strings.HasPrefix(beat.Reply, own+"inbox.") {
		t.Errorf("the heartbeat asks for its reply on %q", beat.Reply)
	}
	for _, id := range []message.CommandID{"x.y", "x y", "", "c1"} {
		command := message.Command{ID: id, Name: message.Ping, Remaining: span.Span(time.Minute)}
		rig.OK(t, conn.Publish(own+"command", value(json.Marshal(command))(t)))
	}
	if result := next(own + "result.c1"); string(result.Data) != `{"output":"pong"}` {
		t.Errorf("the result is %s", result.Data)
	}
}
