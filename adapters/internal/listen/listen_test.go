package listen

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"cyphers.example/scout/adapters/internal/dial"
	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
)

var echo = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })

// fixture is a server, with limits that no slow machine reaches until a test lowers one.
type fixture struct {
	Server
	t              testing.TB
	server, client *tls.Config
	addr           string
	stop           func() error
}

func newFixture(t testing.TB, handler http.Handler) *fixture {
	f := &fixture{t: t, Server: Server{Handler: handler, limits: defaultLimits()}}
	l, long := &f.limits, 2*rig.Timeout
	l.header, l.request, l.reply, l.idle, l.shutdown, l.handshakes.Wait, l.handlers.Wait = long, long, long, long, long, long, long
	f.server, f.client = rig.SelfSignedTLS(t)
	return f
}

func (f *fixture) start() *fixture {
	return f.startOn(rig.Must(net.Listen("tcp", "127.0.0.1:0")))
}

func (f *fixture) startOn(listener net.Listener) *fixture {
	f.addr = listener.Addr().String()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() {
		if f.server == nil {
			done <- f.ServePlain(ctx, listener)
		} else {
			done <- f.ServeTLS(ctx, listener, f.server)
		}
	}()
	f.stop = sync.OnceValue(func() error { cancel(); return <-done })
	f.t.Cleanup(func() {
		if err := f.stop(); err != nil {
			f.t.Error(err)
		}
	})
	return f
}

// post sends one request on a new connection, as Scout would.
func (f *fixture) post(body io.Reader) (string, error) {
	client := dial.Client(f.client)
	defer client.CloseIdleConnections()
	resp, err := client.Post("https://"+f.addr, "text/plain", body)
	if err != nil {
		return "", dial.Classify(f.addr, err)
	}
	defer resp.Body.Close()
	reply, err := problem.ReadReply(resp, 1<<20)
	return string(reply), err
}

func (f *fixture) wantServed() {
	f.t.Helper()
	if reply, err := f.post(strings.NewReader("hello")); err != nil || reply != "hello" {
		f.t.Fatalf("a good client got %q, %v", reply, err)
	}
}

// connect opens a connection and sends text on it.
func (f *fixture) connect(text string) net.Conn {
	conn := rig.Must(net.Dial("tcp", f.addr))
	f.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(rig.Timeout))
	rig.Must(io.WriteString(conn, text))
	return conn
}

func (f *fixture) connectTLS(text string) *tls.Conn {
	config := f.client.Clone()
	config.ServerName = "hub.test"
	conn := tls.Client(f.connect(""), config)
	rig.Must(io.WriteString(conn, text))
	return conn
}

func wantHungUp(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the server kept the connection open")
	}
}

func TestSpeaksHTTP11AndShowsTheHandshakeWhateverALPNSays(t *testing.T) {
	for _, c := range []struct {
		offered []string
		want    string
	}{{nil, ""}, {[]string{"h2", "http/1.1"}, "http/1.1"}, {[]string{"pin", "http/1.1"}, "pin"}} {
		for _, perClient := range []bool{false, true} {
			f := newFixture(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, r.Proto, " ", r.TLS.NegotiatedProtocol, " ", len(r.TLS.PeerCertificates))
			}))
			f.server.NextProtos, f.server.ClientAuth = []string{"h2", "pin", "http/1.1"}, tls.RequestClientCert
			f.client.NextProtos, f.client.Certificates = c.offered, f.server.Certificates
			if chosen := f.server; perClient {
				f.server = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return chosen, nil }}
			}
			if got, err := f.start().post(nil); err != nil || got != "HTTP/1.1 "+c.want+" 1" {
				t.Errorf("offering %q: got %q, %v", c.offered, got, err)
			}
		}
	}
}

func TestPlainHTTPIsToldToUseTLS(t *testing.T) {
	f := newFixture(t, echo).start()
	conn := f.connect("POST /enroll HTTP/1.1\r\nHost: hub.test:7443\r\nX-Request-Id: abc-1\r\nContent-Length: 2\r\n\r\n{}")
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	err = problem.Read(resp)
	if resp.StatusCode != http.StatusUpgradeRequired || resp.Header.Get("X-Request-Id") != "abc-1" ||
		fault.KindOf(err) != fault.Transport || fault.HintOf(err) != "use https://hub.test:7443" {
		t.Errorf("got %s %v: %v, hint %q", resp.Status, resp.Header, err, fault.HintOf(err))
	}
}

func TestOptionsForTheWholeServerIsToldToUseTLSToo(t *testing.T) {
	conn := newFixture(t, echo).start().connect("OPTIONS * HTTP/1.1\r\nHost: h\r\n\r\n")
	if status, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(status, "426") {
		t.Errorf("got %q, %v", status, err)
	}
}

func TestPlainPortServesHTTPAndTellsTLSClientsAtOnce(t *testing.T) {
	f := newFixture(t, echo)
	f.server = nil
	f.start()
	reply := rig.Must(io.ReadAll(f.connect("POST / HTTP/1.0\r\nContent-Length: 5\r\n\r\nhello")))
	if !strings.HasSuffix(string(reply), "\r\n\r\nhello") {
		t.Errorf("got %q", reply)
	}
	wantHungUp(t, f.connect("\x16\x03\x01")) // no line break, which net/http would wait for
	if _, err := f.post(nil); fault.KindOf(err) != fault.Transport {
		t.Errorf("a TLS client got %v", err)
	}
}

func TestOversizedRequestsAreRefused(t *testing.T) {
	f := newFixture(t, echo)
	f.MaxBody = 5
	f.start().wantServed()
	declared, chunked := strings.NewReader("hello!"), io.MultiReader(strings.NewReader("hello!"))
	for _, body := range []io.Reader{declared, chunked} {
		if _, err := f.post(body); fault.CodeOf(err) != fault.TooLarge {
			t.Errorf("%T: got %v", body, err)
		}
	}
	for request, want := range map[string]string{
		"POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 999999999\r\n\r\n":             "413",
		"GET / HTTP/1.1\r\nHost: h\r\nX: " + strings.Repeat("x", 24<<10) + "\r\n\r\n": "431",
	} {
		if status, _ := bufio.NewReader(f.connectTLS(request)).ReadString('\n'); !strings.Contains(status, want) {
			t.Errorf("got %q, want %s", status, want)
		}
	}
}

func TestARefusalIsNotResetWhileItsBodyIsOnTheWay(t *testing.T) {
	f := newFixture(t, echo).start()
	const head = "POST / HTTP/1.1\r\nHost: h\r\nConnection: close\r\nContent-Length: 999999999\r\n\r\n"
	for status, send := range map[string]func() io.Reader{
		"413": func() io.Reader { return f.connectTLS(head) },
		"426": func() io.Reader { return f.connect(head) },
		"503": func() io.Reader {
			return f.connectTLS("POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\nnot a chunk\r\n")
		},
	} {
		began := time.Now()
		reply, _ := io.ReadAll(send())
		// A slow machine only makes it longer.
		if open := time.Since(began); !strings.HasPrefix(string(reply), "HTTP/1.1 "+status) || open < 400*time.Millisecond {
			t.Errorf("want %s and time to read it, got %.20q and a hang-up after %s", status, reply, open)
		}
	}
}

func TestSlowClientsAreHungUpOn(t *testing.T) {
	const brief = 50 * time.Millisecond
	for name, c := range map[string]struct {
		limit func(*limits) *time.Duration
		stall func(*fixture) net.Conn
	}{
		"silent":        {func(l *limits) *time.Duration { return &l.header }, func(f *fixture) net.Conn { return f.connect("") }},
		"mid-handshake": {func(l *limits) *time.Duration { return &l.header }, func(f *fixture) net.Conn { return f.connect("\x16\x03") }},
		"mid-body":      {func(l *limits) *time.Duration { return &l.request }, func(f *fixture) net.Conn { return f.connectTLS(halfARequest) }},
		"idle":          {func(l *limits) *time.Duration { return &l.idle }, func(f *fixture) net.Conn { return f.connectTLS(aRequest) }},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, echo)
			*c.limit(&f.limits) = brief
			wantHungUp(t, c.stall(f.start()))
		})
	}
}

func TestHandlerCanStreamPastTheTimeLimits(t *testing.T) {
	for _, lift := range []bool{true, false} {
		f := newFixture(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if lift {
				_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
			}
			fmt.Fprint(w, "late")
		}))
		f.limits.reply = time.Nanosecond
		if reply, err := f.start().post(nil); (reply == "late") != lift {
			t.Errorf("lifted %v: got %q, %v", lift, reply, err)
		}
	}
}

func TestStoppingFinishesRunningRequestsAndDropsSilentClients(t *testing.T) {
	entered, release := make(chan struct{}), make(chan struct{})
	f := newFixture(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		close(entered)
		<-release
		fmt.Fprint(w, "cancelled: ", r.Context().Err())
	})).start()
	silent, running := f.connect(""), f.connectTLS(aRequest)
	<-entered
	go func() { _ = f.stop() }()
	wantHungUp(t, silent)
	close(release)
	if reply, _ := io.ReadAll(running); !strings.HasSuffix(string(reply), "cancelled: <nil>") {
		t.Errorf("got %q", reply)
	}
}

func TestStoppingCutsOffARequestThatNeverEnds(t *testing.T) {
	entered, ended := make(chan struct{}), make(chan struct{})
	f := newFixture(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		close(entered)
		<-r.Context().Done()
		close(ended)
	}))
	f.limits.shutdown = time.Millisecond
	conn := f.start().connectTLS(aRequest)
	<-entered
	if err := f.stop(); err != nil {
		t.Error(err)
	}
	wantHungUp(t, conn)
	<-ended
}

// BenchmarkNewConnection sets the port beside a bare net/http server. Both include the client.
func BenchmarkNewConnection(b *testing.B) {
	b.Run("listen", func(b *testing.B) {
		f := newFixture(b, echo).start()
		for b.Loop() {
			f.wantServed()
		}
	})
	b.Run("bare", func(b *testing.B) {
		f := newFixture(b, echo)
		listener := rig.Must(tls.Listen("tcp", "127.0.0.1:0", f.server))
		f.addr = listener.Addr().String()
		bare := &http.Server{Handler: echo}
		defer bare.Close()
		go func() { _ = bare.Serve(listener) }()
		for b.Loop() {
			f.wantServed()
		}
	})
}
