package broker_test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/nats/broker"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

// greet opens a plain connection and reads the server's greeting.
func greet(t testing.TB, addr net.Addr) (net.Conn, string) {
	conn := rig.Must(net.Dial("tcp", addr.String()))
	t.Cleanup(func() { _ = conn.Close() })
	rig.Check(conn.SetDeadline(time.Now().Add(rig.Timeout)))
	return conn, rig.Must(bufio.NewReader(conn).ReadString('\n'))
}

// say sends raw protocol over TLS, and returns what comes back before the first PONG or the end.
func (h *natsHub) say(config *tls.Config, protocol string) string {
	plain, _ := greet(h.t, h.broker.Addr())
	conn := tls.Client(plain, config)
	rig.Must(io.WriteString(conn, protocol+"PING\r\n"))
	var heard string
	for lines := bufio.NewScanner(conn); !strings.HasSuffix(heard, "PONG") && lines.Scan(); {
		heard += lines.Text()
	}
	return heard
}

const login = "CONNECT {\"verbose\":false}\r\n"

func TestAPlainClientIsToldThatTLSIsRequired(t *testing.T) {
	conn, greeting := greet(t, newHub(t).broker.Addr())
	if !strings.Contains(greeting, `"tls_required":true`) {
		t.Errorf("greeting: %s", greeting)
	}
	rig.Must(io.WriteString(conn, login+"PING\r\n"))
	if rest, _ := io.ReadAll(conn); bytes.Contains(rest, []byte("PONG")) {
		t.Errorf("served without TLS: %q", rest)
	}
}

func TestOnlyAnEnrolledCertificateOrAPasswordGetsIn(t *testing.T) {
	h := newHub(t)
	good := h.enroll("good")
	forged := forge.Root(t, "other").Leaf(t, identity.URIOf(good.cert.Leaf).String(), x509.ExtKeyUsageClientAuth,
		func(c *x509.Certificate) { c.SerialNumber = good.cert.Leaf.SerialNumber })
	for name, config := range map[string]*tls.Config{
		"nothing":               clientTLS(),
		"a forged certificate":  clientTLS(tls.Certificate{Certificate: [][]byte{forged.Cert.Raw}, PrivateKey: forged.Key}),
		"the Hub's certificate": clientTLS(*rig.Must(h.Certificate(pki.Fingerprint{}))),
	} {
		if _, err := h.dial(config, nats.Name("hub")); !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("with %s: %v", name, err)
		}
	}
	if _, err := h.dial(clientTLS(tls.Certificate{Certificate: good.cert.Certificate, PrivateKey: forged.Key})); err == nil {
		t.Error("a certificate got in without its key")
	}
	old := clientTLS(good.cert)
	old.MaxVersion = tls.VersionTLS12
	if _, err := h.dial(old); err == nil {
		t.Error("TLS 1.2 got in")
	}
	h.connect(good)
}

func TestAClientThatIsSlowToBeAdmittedStillGetsIn(t *testing.T) {
	t.Parallel()
	h := newHub(t)
	a := h.enroll("a")
	h.Store.AfterFamily.Store(new(func() { time.Sleep(3 * time.Second) }))
	if _, err := h.dial(clientTLS(a.cert)); err != nil {
		t.Error(err)
	}
}

func TestNoSessionIsResumed(t *testing.T) {
	h := newHub(t)
	config := clientTLS(h.enroll("a").cert)
	config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	for range 2 {
		if rig.Must(rig.Must(h.dial(config)).TLSConnectionState()).DidResume {
			t.Error("resumed")
		}
	}
}

func TestAConnectionLogsInOnce(t *testing.T) {
	h := newHub(t)
	config := clientTLS(h.enroll("a").cert)
	if once, twice := h.say(config, login), h.say(config, login+login); once != "PONG" || strings.Contains(twice, "PONG") {
		t.Errorf("once: %q; twice: %q", once, twice)
	}
}

func TestAnOutageIsNoVerdict(t *testing.T) {
	h := newHub(t)
	a := h.enroll("a")
	connected := h.connect(a)
	h.setOutage(true)
	if _, err := h.dial(clientTLS(a.cert)); err == nil || errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("a newcomer got: %v", err)
	}
	if err := h.Recheck(t.Context()); !errors.Is(err, errOutage) || !alive(connected) {
		t.Errorf("the check gave %v, and the connection is %v", err, connected.Status())
	}
	h.setOutage(false)
	h.connect(a)
}

func TestIdleAndStalledClientsKeepNoScoutOut(t *testing.T) {
	h := newHub(t)
	a := h.enroll("a")
	for range 2000 {
		greet(t, h.broker.Addr())
	}
	for range 50 {
		plain, _ := greet(t, h.broker.Addr())
		config, stalled := clientTLS(), make(chan error, 1)
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			stalled <- nil
			<-t.Context().Done()
			return nil, t.Context().Err()
		}
		go func() { stalled <- tls.Client(plain, config).Handshake() }()
		rig.OK(t, <-stalled)
	}
	beat(h.connect(a), a, message.Heartbeat{})
}

func TestAFloodOfStrangersDropsNoScoutThatIsIn(t *testing.T) {
	h := newHub(t)
	connected := h.connect(h.enroll("a"))
	// Each sends 8,000 bytes of a hello, which count as about 96 KiB against a limit of 32 MiB.
	partial := "\x16\x03\x01\x3f\xff" + strings.Repeat("a", 8000)
	oldest, _ := greet(t, h.broker.Addr())
	for range 400 {
		conn, _ := greet(t, h.broker.Addr())
		rig.Must(io.WriteString(conn, partial))
	}
	_, _ = io.ReadAll(oldest) // until it is dropped
	if !alive(connected) {
		t.Error("the Scout was dropped")
	}
	h.connect(h.enroll("b"))
}

type lockedBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.Buffer.Write(p)
}

func TestTheLogHasReasonsButNoPasswordAndNoFlood(t *testing.T) {
	var log lockedBuffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	h := newHub(t)
	a := h.enroll("a")
	h.say(clientTLS(), `CONNECT {"user":"hunter2","pass":"hunter2"}`+"\r\n")
	h.say(clientTLS(), `CONNECThunter2`+"\r\n")
	h.say(clientTLS(), `CONNECT {"pass":"hunter2","name":"`+strings.Repeat("x", 5000)+"\"}\r\n")
	h.say(clientTLS(a.cert), login+"PUX hunter2\r\n")
	h.say(clientTLS(a.cert), login+strings.Repeat("PUB elsewhere 0\r\n\r\n", 500))
	log.Lock()
	defer log.Unlock()
	text := log.String()
	if strings.Contains(text, "hunter2") || strings.Count(text, "\n") > 50 ||
		!strings.Contains(text, "Publish Violation") || !strings.Contains(text, "login.refuse") {
		t.Error(text)
	}
}

func TestABadAddressIsRefusedWithItsCause(t *testing.T) {
	taken := rig.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	const free = "127.0.0.1:0"
	for _, c := range []struct {
		config broker.Config
		says   string
	}{
		{broker.Config{Addr: "4222"}, "not an address"},
		{broker.Config{Addr: "127.0.0.1:70000"}, "not an address"},
		{broker.Config{Addr: taken.Addr().String()}, "address already in use"},
		{broker.Config{Addr: free, Cluster: broker.Cluster{Addr: taken.Addr().String(), Secret: secret}}, "address already in use"},
		{broker.Config{Addr: free, Cluster: broker.Cluster{Addr: free}}, "at least 32 characters"},
		{broker.Config{Addr: free, Cluster: broker.Cluster{Addr: free, Secret: secret[1:] + "\n"}}, "at least 32 characters"},
		{broker.Config{Addr: free, Cluster: broker.Cluster{Peers: []string{taken.Addr().String()}, Secret: secret}}, "no address"},
		{broker.Config{Addr: free, Cluster: broker.Cluster{Addr: free, Peers: []string{"127.0.0.1"}, Secret: secret}}, "not a host with a port"},
	} {
		if _, err := broker.Listen(c.config); !strings.Contains(fmt.Sprint(err), c.says) || fault.HintOf(err) == "" {
			t.Errorf("%+v: %v", c.config, err)
		}
	}
}

func TestAnOversizedCertificateIsRefusedInTheHandshake(t *testing.T) {
	h := newHub(t)
	// Only a client that is past the handshake hears why its login failed.
	small, large := h.say(clientTLS(forge.Crowded(t, 16, 0)), login), h.say(clientTLS(forge.Crowded(t, 17, 0)), login)
	if !strings.Contains(small, "Authorization Violation") || large != "" {
		t.Errorf("within the limit: %q; over it: %q", small, large)
	}
}

// The blocked callback stands for a reader that is stuck answering a key update.
func TestAStuckConnectionCannotHoldUpTheStop(t *testing.T) {
	t.Parallel()
	stuck := make(chan struct{})
	b := rig.Must(broker.Listen(broker.Config{Addr: rig.FreeAddr(t), Certificate: func(pki.Fingerprint) (*tls.Certificate, error) {
		close(stuck)
		<-t.Context().Done()
		return nil, t.Context().Err()
	}}))
	addr := b.Addr()
	plain, _ := greet(t, addr)
	go func() { _ = tls.Client(plain, clientTLS()).Handshake() }()
	<-stuck
	var stopped atomic.Bool
	go func() { b.Close(); stopped.Store(true) }()
	rig.Eventually(t, "the stop", stopped.Load)
	successor, err := net.Listen("tcp", addr.String())
	rig.OK(t, err)
	rig.OK(t, successor.Close())
}
