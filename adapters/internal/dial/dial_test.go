package dial

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
)

// TestMain sets HTTPS_PROXY, which net/http reads only once and never applies to loopback.
func TestMain(m *testing.M) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusProxyAuthRequired) }))
	defer proxy.Close()
	if err := errors.Join(os.Setenv("HTTPS_PROXY", proxy.URL), os.Setenv("NO_PROXY", "localhost")); err != nil {
		panic(err)
	}
	m.Run()
}

func TestTheProxyComesFromTheEnvironment(t *testing.T) {
	want(t, get(Client(nil), "hub.test:7443"), fault.Unreachable, "answered 407")
}

// peer plays a server that does this with each connection, and returns its address.
func peer(t *testing.T, act func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() { defer conn.Close(); act(conn) }()
		}
	}()
	return listener.Addr().String()
}

func says(text string) func(net.Conn) {
	return func(conn net.Conn) {
		fmt.Fprint(conn, text)
		_, _ = io.Copy(io.Discard, conn)
	}
}

// answers shakes hands, reads a line and sends the reply.
func answers(config *tls.Config, reply string) func(net.Conn) {
	return func(conn net.Conn) {
		secure := tls.Server(conn, config)
		if _, err := bufio.NewReader(secure).ReadString('\n'); err == nil && reply != "" {
			says(reply)(secure)
		}
	}
}

func get(client *http.Client, addr string) error {
	defer client.CloseIdleConnections()
	resp, err := client.Get("https://" + addr)
	if err != nil {
		return Classify(addr, err)
	}
	defer resp.Body.Close()
	return problem.Read(resp)
}

func want(t *testing.T, err error, kind fault.Kind, words string) {
	t.Helper()
	if fault.KindOf(err) != kind || err != nil && (!strings.Contains(err.Error(), words) || fault.HintOf(err) == "") {
		t.Errorf("got kind %d: %v (hint %q)\nwant kind %d and %q", fault.KindOf(err), err, fault.HintOf(err), kind, words)
	}
}

func TestFailuresAreToldApartOverHTTPAndNATS(t *testing.T) {
	server, client := rig.SelfSignedTLS(t)
	stranger, _ := rig.SelfSignedTLS(t)
	old := server.Clone()
	old.MinVersion, old.MaxVersion = tls.VersionTLS12, tls.VersionTLS12
	busy := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return nil, errors.New("busy") }}
	pinned := client.Clone()
	pinned.VerifyConnection = func(tls.ConnectionState) error { return fault.Trust.Errorf("not your Hub").Hint("compare") }
	hearsHello := func(conn net.Conn) { _, _ = conn.Read(make([]byte, 16<<10)) }

	for name, c := range map[string]struct {
		act    func(net.Conn)
		client *tls.Config
		kind   fault.Kind
		words  string
	}{
		"plain HTTP":      {func(c net.Conn) { hearsHello(c); says("HTTP/1.1 400 Bad Request\r\n\r\n")(c) }, client, fault.Transport, "probably not speaking TLS"},
		"other text":      {func(c net.Conn) { hearsHello(c); says("SSH-2.0-x\r\n")(c) }, client, fault.Transport, "probably not speaking TLS"},
		"an early end":    {hearsHello, client, fault.Transport, "probably not speaking TLS"},
		"another CA":      {answers(stranger, ""), client, fault.Trust, "not trusted"},
		"a wrong pin":     {answers(server, ""), pinned, fault.Trust, "not your Hub"},
		"TLS 1.2":         {answers(old, ""), client, fault.Protocol, "handshake"},
		"a shed client":   {answers(busy, ""), client, fault.Unreachable, "right now"},
		"a lost reply":    {answers(server, ""), client, fault.Unreachable, "lost"},
		"a garbled reply": {answers(server, "\x1b[2Jwhat\r\n"), client, fault.Protocol, `\x1b[2Jwhat`},
	} {
		t.Run(name, func(t *testing.T) {
			want(t, get(Client(c.client), peer(t, c.act)), c.kind, c.words)

			broker := peer(t, func(conn net.Conn) { fmt.Fprint(conn, "INFO {\"tls_required\":true}\r\n"); c.act(conn) })
			_, err := nats.Connect("tls://"+broker, nats.Secure(c.client), nats.Timeout(rig.Timeout))
			want(t, Classify(broker, err), c.kind, c.words)
			if code := fault.CodeOf(Classify(broker, err)); (code == fault.Busy) != (name == "a shed client") {
				t.Errorf("the code is %q", code)
			}
		})
	}
}

func TestAClosedOrSilentPortIsUnreachable(t *testing.T) {
	_, config := rig.SelfSignedTLS(t)
	for _, addr := range []string{rig.FreeAddr(t), peer(t, says(""))} {
		client := Client(config)
		client.Timeout = 50 * time.Millisecond
		want(t, get(client, addr), fault.Unreachable, "cannot reach "+addr)
		_, err := nats.Connect("tls://"+addr, nats.Secure(config), nats.Timeout(client.Timeout))
		want(t, Classify(addr, err), fault.Unreachable, "cannot reach "+addr)
	}
}

func TestABrokerWithoutTLSIsAMismatch(t *testing.T) {
	_, config := rig.SelfSignedTLS(t)
	addr := peer(t, says("INFO {}\r\n"))
	_, err := nats.Connect("tls://"+addr, nats.Secure(config), nats.Timeout(rig.Timeout))
	want(t, Classify(addr, err), fault.Transport, "probably not speaking TLS")
}

func TestARedirectIsNotFollowed(t *testing.T) {
	server, client := rig.SelfSignedTLS(t)
	target := peer(t, func(net.Conn) { t.Error("the redirect was followed") })
	addr := peer(t, answers(server, "HTTP/1.1 307 Go\r\nLocation: https://"+target+"\r\nContent-Length: 0\r\n\r\n"))
	want(t, get(Client(client), addr), fault.Trust, "redirect")
}

func TestTheServerIsVerifiedEndToEndThroughAProxy(t *testing.T) {
	server, config := rig.SelfSignedTLS(t)
	_, stranger := rig.SelfSignedTLS(t)
	var tunnels atomic.Int32
	tunnel := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != "hub.test:7443" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		tunnels.Add(1)
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
		answers(server, "HTTP/1.1 204 OK\r\n\r\n")(conn)
	})
	plain, secure := httptest.NewServer(tunnel), httptest.NewUnstartedServer(tunnel)
	defer plain.Close()
	secure.TLS = server
	secure.StartTLS()
	defer secure.Close()
	via := func(proxy string, config *tls.Config) *http.Client {
		return newClient(config, func(*http.Request) (*url.URL, error) { return url.Parse(proxy) })
	}

	want(t, get(via(plain.URL, config), "hub.test:7443"), 0, "")
	want(t, get(via(plain.URL, stranger), "hub.test:7443"), fault.Trust, "not trusted")
	want(t, get(via(plain.URL, config), "hub.test:1"), fault.Unreachable, "answered 403")
	want(t, get(via("http://"+rig.FreeAddr(t), config), "hub.test:7443"), fault.Unreachable, "through the proxy")
	// A proxy's own certificate is for the system's roots to judge, not the Hub's.
	want(t, get(via(secure.URL, config), "hub.test:7443"), fault.Unreachable, "unknown authority")
	if tunnels.Load() != 2 {
		t.Errorf("%d tunnels, want 2", tunnels.Load())
	}
}
