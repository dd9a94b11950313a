package listen

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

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
	// One turn of each sort, so that a single stalled connection that held one would show.
	f.limits.handshakes.running, f.limits.handlers.running = 1, 1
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

func TestAFullPortSparesARunningRequest(t *testing.T) {
	hold, held, release := holdFirst(t)
	f := newFixture(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { hold() }))
	f.limits.waiting = 2
	running := f.start().connectTLS(aRequest)
	<-held
	oldest := f.connect("")
	f.connect("")
	f.connect("")
	wantHungUp(t, oldest)
	release()
	if status, err := bufio.NewReader(running).ReadString('\n'); !strings.Contains(status, "200") {
		t.Errorf("got %q, %v", status, err)
	}
}

func TestExcessRequestsAreToldWhenToReturn(t *testing.T) {
	for name, full := range map[string]capacity{
		"no room in the queue": {running: 1, wait: time.Hour},
		"too long a wait":      {running: 1, queued: 1, wait: time.Millisecond},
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

// The server answers a key update while the handler runs. Go's client cannot ask for one.
func TestAKeyUpdateDoesNotFreeARunningRequestsTurn(t *testing.T) {
	rig.Need(t, "openssl")
	hold, held, _ := holdFirst(t)
	f := newFixture(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { hold() }))
	f.limits.handlers = capacity{running: 1}
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	client := exec.CommandContext(ctx, "openssl", "s_client", "-msg", "-connect", f.start().addr)
	keys, messages := rig.Must(client.StdinPipe()), bufio.NewScanner(rig.Must(client.StdoutPipe()))
	rig.OK(t, client.Start())
	defer func() { cancel(); _ = client.Wait() }()

	rig.Must(io.WriteString(keys, aRequest))
	<-held
	rig.Must(io.WriteString(keys, "K\n"))
	for answer := regexp.MustCompile(`^<<< .*KeyUpdate`); !answer.MatchString(messages.Text()); {
		if !messages.Scan() {
			t.Fatal("the server did not answer the key update")
		}
	}
	if _, err := f.post(nil); fault.CodeOf(err) != fault.Unavailable {
		t.Errorf("a second request got %v", err)
	}
}

// Otherwise its body would stay in memory, where the lobby no longer counts it.
func TestADroppedConnectionLeavesTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &port{lobby: &lobby{maxSockets: 1}, handlers: newGate(capacity{running: 1, queued: 1, wait: time.Hour})}
		p.handlers.enter()
		raw, _ := net.Pipe()
		oldest := p.newSocket(raw)
		go oldest.takeTurn(p.handlers)
		synctest.Wait()
		before := p.handlers.queue.Load()
		p.newSocket(raw)
		synctest.Wait()
		if after := p.handlers.queue.Load(); before != 1 || after != 0 {
			t.Errorf("the queue went from %d to %d", before, after)
		}
		p.handlers.exit()
	})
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
			f.limits.handshakes = capacity{running: 1}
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
	f.limits.handshakes.running, f.limits.handlers.running = 1, 1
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
