package listen

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

// startGuarded serves as NATS does. A client logs in with its first line, and the rest is echoed.
func (f *fixture) startGuarded(onHello func()) guarded {
	return f.startGuardedUntil(f.t.Context(), onHello)
}

func (f *fixture) startGuardedUntil(ctx context.Context, onHello func()) guarded {
	listener := Guard(ctx, rig.Must(net.Listen("tcp", "127.0.0.1:0"))).(guarded)
	listener.pending = &pendingConns{maxSockets: f.limits.waiting, maxBytes: f.limits.waitingBytes}
	f.t.Cleanup(func() { _ = listener.Close() })
	f.addr, f.server.ClientAuth = listener.Addr().String(), tls.RequestClientCert
	config := &tls.Config{GetConfigForClient: Handshake(func(*tls.ClientHelloInfo) (*tls.Config, error) {
		onHello()
		return f.server, nil
	})}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				secure := tls.Server(conn, config)
				lines := bufio.NewReader(secure)
				if _, err := lines.ReadString('\n'); err == nil {
					Authenticated(conn)
					_, _ = io.Copy(secure, lines)
				}
			}()
		}
	}()
	return listener
}

const loginLine = "it is me\n"

var portKinds = map[string]func(*fixture){
	"HTTP":    func(f *fixture) { f.start() },
	"guarded": func(f *fixture) { f.startGuarded(func() {}) },
}

func wantEcho(t *testing.T, conn net.Conn) {
	t.Helper()
	_, err := io.WriteString(conn, "x")
	rig.OK(t, err)
	_, err = io.ReadFull(conn, make([]byte, 1))
	rig.OK(t, err)
}

func TestAGuardDropsTheOldestPendingConnectionAndSparesTheAuthenticated(t *testing.T) {
	f := newFixture(t, nil)
	f.limits.waiting = 8
	f.startGuarded(func() {})
	authenticated := f.connectTLS(loginLine)
	wantEcho(t, authenticated)
	oldest := f.connectTLS("it is")
	for range 20 {
		f.connect("")
	}
	wantHungUp(t, oldest)
	wantEcho(t, authenticated)
	wantEcho(t, f.connectTLS(loginLine))
}

func TestTheEndOfAGuardClosesAuthenticatedConnections(t *testing.T) {
	f := newFixture(t, nil)
	ctx, end := context.WithCancel(t.Context())
	f.startGuardedUntil(ctx, func() {})
	conn := f.connectTLS(loginLine)
	wantEcho(t, conn)
	end()
	wantHungUp(t, conn)
}

func TestAGuardSparesAClientThatWaitsForTheServer(t *testing.T) {
	f := newFixture(t, nil)
	f.limits.waiting = 8
	hold, held, release := holdFirst(t)
	f.startGuarded(hold)
	config := f.client.Clone()
	config.ServerName = "hub.test"
	queued, done := tls.Client(f.connect(""), config), make(chan error, 1)
	go func() { done <- queued.Handshake() }()
	<-held
	f.overfill(t)
	release()
	rig.OK(t, <-done)
}

func TestLargeCertificatesShareABudgetThatUsualOnesDoNotNeed(t *testing.T) {
	f := newFixture(t, nil)
	spare := f.startGuarded(func() {}).spareBytes
	spare.SetLimit(0)
	f.client.ServerName = "hub.test"
	getsIn := func(cert tls.Certificate) bool {
		f.client.Certificates = []tls.Certificate{cert}
		conn := tls.Client(f.connect(""), f.client)
		_, _ = io.WriteString(conn, loginLine+"x") // the read sees any failure too
		_, err := conn.Read(make([]byte, 1))
		return err == nil
	}
	large, in := forge.Crowded(t, 16, 5000), 0
	for range 30 {
		if getsIn(large) {
			in++
		}
	}
	if in < 18 || in > 21 {
		t.Errorf("%d certificates of 15 KiB got in on a budget of 256 KiB", in)
	}
	if !getsIn(forge.Crowded(t, 1, 650)) {
		t.Error("a certificate of 2.3 KB was refused")
	}
}

func TestOnlyAnAuthenticatedClientMaySendAnyAmount(t *testing.T) {
	f := newFixture(t, nil)
	f.startGuarded(func() {})
	much := strings.Repeat("x", 32<<10)
	_, err := io.ReadFull(f.connectTLS(loginLine+much), make([]byte, len(much)))
	rig.OK(t, err)

	unauthenticated := f.connectTLS("x")
	_, _ = io.WriteString(unauthenticated, much) // the server may hang up first
	wantHungUp(t, unauthenticated)
}

func TestAnUnusuallyLargeHelloCountsAsParsed(t *testing.T) {
	for kind, start := range portKinds {
		f := newFixture(t, echo)
		f.limits.waitingBytes = 256 << 10
		start(f)
		f.client.ServerName, f.client.NextProtos = "hub.test", slices.Repeat([]string{"a"}, 3000)
		// Five of these are 40 KB as sent.
		oldest := f.connect("")
		for range 5 {
			if err := tls.Client(f.connect(""), f.client).Handshake(); err != nil {
				t.Errorf("%s port: %v", kind, err)
			}
		}
		wantHungUp(t, oldest)
	}
}

func TestAnOversizedHelloIsRefused(t *testing.T) {
	for kind, start := range portKinds {
		for names, served := range map[int]bool{3000: true, 4100: false} {
			f := newFixture(t, echo)
			start(f)
			f.client.ServerName, f.client.NextProtos = "hub.test", slices.Repeat([]string{"a"}, names)
			if err := tls.Client(f.connect(""), f.client).Handshake(); (err == nil) != served {
				t.Errorf("%s port, %d bytes of names: got %v", kind, 2*names, err)
			}
		}
	}
}

// unfinished keeps back the end of any large write.
type unfinished struct{ net.Conn }

func (u unfinished) Write(p []byte) (int, error) {
	_, err := u.Conn.Write(p[:min(len(p), 26<<10)])
	return len(p), err
}

func TestAnOversizedCertificateIsRefusedBeforeItHasArrived(t *testing.T) {
	for _, start := range portKinds {
		f := newFixture(t, echo)
		f.server.ClientAuth = tls.RequestClientCert
		start(f)
		f.client.ServerName, f.client.Certificates = "hub.test", []tls.Certificate{forge.Crowded(t, 1, 10_000)}
		conn := f.connect("")
		_ = tls.Client(unfinished{conn}, f.client).Handshake() // the server may hang up first
		wantHungUp(t, conn)
	}
}
