package listen

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/app/gate"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
)

const (
	aRequest     = "GET / HTTP/1.1\r\nHost: h\r\n\r\n"
	halfARequest = "POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 1000000\r\n\r\nhalf"
)

// clientHello returns a TLS client's first flight.
func clientHello() string {
	near, far := net.Pipe()
	defer far.Close()
	config := &tls.Config{ServerName: "hub.test", CurvePreferences: []tls.CurveID{tls.X25519}}
	go func() { _ = tls.Client(near, config).Handshake() }()
	hello := make([]byte, 16<<10)
	return string(hello[:rig.Must(far.Read(hello))])
}

func memoryInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc + stats.StackInuse)
}

func TestTwoThousandStalledConnectionsKeepNobodyOut(t *testing.T) {
	f := newFixture(t, echo)
	// One turn of each kind, so that a single stalled connection that held one would show.
	f.limits.handshakes.Running, f.limits.handlers.Running = 1, 1
	f.start()
	hello, before := clientHello(), memoryInUse()
	for range 100 {
		for range 6 {
			f.connect("")
			f.connect(hello[:40])
			f.connect("GET / HT")
		}
		rig.Must(f.connect(hello).Read(make([]byte, 1)))
		f.connectTLS(halfARequest)
	}
	f.wantServed()
	if each := (memoryInUse() - before) / 2000; each > 48<<10 {
		t.Errorf("a stalled connection takes %d bytes, both ends together", each)
	}
}

func TestAFullPortDropsWhoeverWaitedLongest(t *testing.T) {
	f := newFixture(t, echo)
	f.limits.waiting = 8
	oldest := f.start().connect("")
	for range 20 {
		f.connect("")
	}
	f.wantServed()
	wantHungUp(t, oldest)
}

func TestUnfinishedRequestsCannotFillMemory(t *testing.T) {
	f := newFixture(t, echo)
	f.limits.waitingBytes = 64 << 10
	hoarder := f.start().connectTLS(halfARequest + strings.Repeat("x", 40<<10))
	f.connectTLS(halfARequest + strings.Repeat("x", 40<<10))
	wantHungUp(t, hoarder)
	f.wantServed()
}

// TLS never shrinks a buffer, so what a connection once sent counts until it ends.
func TestAnsweredConnectionsCannotFillMemory(t *testing.T) {
	f := newFixture(t, echo)
	f.limits.waitingBytes = 64 << 10
	long := "GET / HTTP/1.1\r\nHost: h\r\nX: " + strings.Repeat("x", 8<<10) + "\r\n\r\n"
	oldest := f.start().connectTLS(long)
	rig.Must(oldest.Read(make([]byte, 1)))
	for range 8 {
		rig.Must(f.connectTLS(long).Read(make([]byte, 1)))
	}
	wantHungUp(t, oldest)
	f.wantServed()
}

func TestWhatArrivesWhileAHandlerRunsIsCountedAfterwards(t *testing.T) {
	p := &port{pending: &pendingConns{maxSockets: 1, maxBytes: 10}}
	s, _ := pipedSocket(t, p)
	p.pending.leave(s)
	p.pending.charge(s, 11)
	if s.isEvicted() {
		t.Fatal("it was dropped while its handler ran")
	}
	if s.awaitPeer(); !s.isEvicted() || p.pending.bytes != 0 {
		t.Errorf("dropped: %v, with %d bytes still counted", s.isEvicted(), p.pending.bytes)
	}
}

// Otherwise one busy client would in time use up the whole port's allowance.
func TestAConnectionIsReusedUntilItHasSentALot(t *testing.T) {
	conn := newFixture(t, echo).start().connectTLS("")
	replies := bufio.NewReader(conn)
	for i, last := range []bool{false, false, true} {
		rig.Must(io.WriteString(conn, "GET / HTTP/1.1\r\nHost: h\r\nX: "+strings.Repeat("x", 6<<10)+"\r\n\r\n"))
		resp, err := http.ReadResponse(replies, nil)
		rig.OK(t, err)
		resp.Body.Close()
		if resp.StatusCode != http.StatusOK || resp.Close != last {
			t.Fatalf("request %d: got %s, and closing is %v", i+1, resp.Status, resp.Close)
		}
	}
}

// holdFirst returns a function whose first call blocks until release.
func holdFirst(t *testing.T) (hold func(), held <-chan struct{}, release func()) {
	first, entered, released := make(chan struct{}, 1), make(chan struct{}), make(chan struct{})
	first <- struct{}{}
	release = sync.OnceFunc(func() { close(released) })
	go func() { <-t.Context().Done(); release() }()
	return func() {
		select {
		case <-first:
			close(entered)
			<-released
		default:
		}
	}, entered, release
}

// overfill evicts every pending connection. It opens just one connection too many, so that none is still to be
// accepted when it returns.
func (f *fixture) overfill(t *testing.T) {
	t.Helper()
	first := f.connect("")
	for range f.limits.waiting {
		f.connect("")
	}
	wantHungUp(t, first)
}

func TestAFullPortSparesARunningRequest(t *testing.T) {
	hold, held, release := holdFirst(t)
	f := newFixture(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { hold() }))
	f.limits.waiting = 2
	running := f.start().connectTLS(aRequest)
	<-held
	f.overfill(t)
	release()
	if status, err := bufio.NewReader(running).ReadString('\n'); !strings.Contains(status, "200") {
		t.Errorf("got %q, %v", status, err)
	}
}

func TestExcessRequestsAreToldWhenToReturn(t *testing.T) {
	for name, full := range map[string]gate.Capacity{
		"no room in the queue": {Running: 1, Wait: time.Hour},
		"too long a wait":      {Running: 1, Queued: 1, Wait: time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			hold, held, release := holdFirst(t)
			f := newFixture(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { hold(); echo(w, r) }))
			f.limits.handlers = full
			running := f.start().connectTLS(aRequest)
			<-held
			if _, err := f.post(nil); fault.CodeOf(err) != fault.Unavailable || fault.RetryAfterOf(err) < time.Second {
				t.Errorf("got %v, retry after %s", err, fault.RetryAfterOf(err))
			}
			release()
			rig.Must(running.Read(make([]byte, 1)))
			f.wantServed()
		})
	}
}

// pipedSocket returns a pending socket of the port, and its peer.
func pipedSocket(t *testing.T, p *port) (*socket, net.Conn) {
	near, far := net.Pipe()
	p.open = t.Context()
	return p.newSocket(near), far
}

// Otherwise what it sent would stay in memory, uncounted.
func TestADroppedConnectionStopsWaiting(t *testing.T) {
	for name, wait := range map[string]func(*socket, net.Conn){
		"for a handler": func(s *socket, _ net.Conn) { s.takeTurn(s.port.handlers) },
		"to finish its handshake": func(s *socket, peer net.Conn) {
			go func() { _, _ = peer.Write([]byte{0}) }()
			s.computing.Store(true)
			_, _ = s.Read(make([]byte, 1))
		},
		"to linger after half a body": func(s *socket, peer net.Conn) {
			go func() { _, _ = io.WriteString(peer, halfARequest) }()
			serveOne(s)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				full := gate.New(gate.Capacity{Running: 1, Queued: 1, Wait: time.Hour})
				full.TryEnter(nil)
				defer full.Exit()
				p := &port{pending: &pendingConns{maxSockets: 1, maxBytes: 1 << 10}, handlers: full, handshakes: full, maxBody: 1 << 20}
				oldest, peer := pipedSocket(t, p)
				var done atomic.Bool
				go func() { wait(oldest, peer); done.Store(true) }()
				synctest.Wait()
				before := done.Load()
				pipedSocket(t, p)
				synctest.Wait()
				if before || !done.Load() {
					t.Errorf("done before it was dropped: %v, and after: %v", before, done.Load())
				}
			})
		})
	}
}

// serveOne returns once net/http has let go of the socket.
func serveOne(s *socket) {
	c := &conn{socket: s}
	only := make(queuedListener, 1)
	only <- c
	_ = (&http.Server{
		Handler:     s.port,
		ConnContext: func(ctx context.Context, _ net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				close(only)
			}
		},
	}).Serve(only)
}

type queuedListener chan net.Conn

func (queuedListener) Addr() net.Addr { return &net.TCPAddr{} }
func (queuedListener) Close() error   { return nil }
func (q queuedListener) Accept() (net.Conn, error) {
	if c, ok := <-q; ok {
		return c, nil
	}
	return nil, net.ErrClosed
}

func TestReadingALargeReplyKeepsAClientItsPlace(t *testing.T) {
	const parts, part = 8, 128 << 10
	p := &port{limits: limits{reply: rig.Timeout}, pending: &pendingConns{maxSockets: 2}}
	s, reader := pipedSocket(t, p)
	go func() { _, _ = (&conn{socket: s}).Write(make([]byte, parts*part)) }()
	for i := range parts {
		if _, err := io.ReadFull(reader, make([]byte, part)); err != nil {
			t.Fatalf("part %d: %v", i+1, err)
		}
		pipedSocket(t, p)
	}
}

func TestExcessHandshakesAreShedAsTryAgain(t *testing.T) {
	for name, slow := range map[string]func(config *tls.Config, hold func()){
		"while one signs": func(config *tls.Config, hold func()) {
			config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { hold(); return nil, nil }
		},
		"while one verifies": func(config *tls.Config, hold func()) {
			config.ClientAuth = tls.RequestClientCert
			config.VerifyConnection = func(tls.ConnectionState) error { hold(); return nil }
		},
	} {
		t.Run(name, func(t *testing.T) {
			hold, held, release := holdFirst(t)
			f := newFixture(t, echo)
			f.limits.handshakes = gate.Capacity{Running: 1}
			slow(f.server, hold)
			f.start()
			var first sync.WaitGroup
			first.Go(func() { _, _ = f.post(nil) })
			<-held
			if _, err := f.post(nil); fault.KindOf(err) != fault.Unreachable {
				t.Errorf("got %v", err)
			}
			release()
			first.Wait()
			f.wantServed()
		})
	}
}

func TestNoTurnIsLostToAClientOrAHandlerThatGoesWrong(t *testing.T) {
	f := newFixture(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/panic":
			panic(http.ErrAbortHandler)
		case "/endless":
			for _, err := w.Write(nil); err == nil; _, err = w.Write(make([]byte, 1<<20)) {
				runtime.Gosched()
			}
		}
		echo(w, r)
	}))
	f.limits.handshakes.Running, f.limits.handlers.Running = 1, 1
	var once sync.Once
	f.server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		once.Do(func() { panic(http.ErrAbortHandler) })
		return nil, nil
	}
	wantHungUp(t, f.start().connect(clientHello()))
	wantHungUp(t, f.connect(clientHello()+"not a TLS record"))
	wantHungUp(t, f.connectTLS("GET /panic HTTP/1.1\r\nHost: h\r\n\r\n"))
	rig.Must(io.ReadFull(f.connectTLS("GET /endless HTTP/1.1\r\nHost: h\r\n\r\n"), make([]byte, 1)))
	f.wantServed()
}

func TestTheBacklogCountsRunningRequestsButNotSilentClients(t *testing.T) {
	release := make(chan struct{})
	f := newFixture(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release }))
	f.Backlog = new(gate.Group)
	f.start()
	for range 3 {
		f.connect("")
		f.connect(clientHello())
		f.connectTLS(aRequest)
	}
	rig.Eventually(t, "a backlog of three", func() bool { return f.Backlog.Len() == 3 })
	close(release)
	rig.Eventually(t, "no backlog", func() bool { return f.Backlog.Len() == 0 })
}
