package faults

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

// onEachPort runs a test on a new Hub for each public port that asks for a client's certificate.
// What dial returns is ready for a TLS hello.
func onEachPort(t *testing.T, test func(t *testing.T, hub cappedHub, dial func() net.Conn)) {
	for _, port := range []string{"enrollment", "NATS"} {
		t.Run(port, func(t *testing.T) {
			hub := startCapped(t)
			test(t, hub, func() net.Conn {
				conn := must(net.Dial("tcp", map[string]string{"enrollment": hub.EnrollAddr, "NATS": hub.NATSAddr}[port]))(t)
				t.Cleanup(func() { _ = conn.Close() })
				rig.OK(t, conn.SetDeadline(time.Now().Add(rig.Timeout)))
				if port == "NATS" {
					must(bufio.NewReader(conn).ReadString('\n'))(t)
				}
				return conn
			})
			hub.Connect()
		})
	}
}

func TestCertificatesThatGrowWhenParsedCannotFillMemory(t *testing.T) {
	t.Parallel()
	onEachPort(t, func(t *testing.T, hub cappedHub, dial func() net.Conn) {
		config := hub.tls.Clone()
		// Parsed, the first takes 12 MB. The second is as large as the limits allow.
		for _, cert := range []tls.Certificate{forge.Crowded(t, 80_000, 0), forge.Crowded(t, 16, 5000)} {
			config.Certificates = []tls.Certificate{cert}
			for range size(60, 2000) {
				// It sends nothing more, since the Hub's answer would end the connection.
				_ = tls.Client(dial(), config).Handshake()
			}
		}
	})
}

// withheld keeps back the end of a large certificate until it is released.
type withheld struct {
	net.Conn
	waiting func()
	release <-chan struct{}
}

func (w withheld) Write(p []byte) (int, error) {
	if len(p) < 100_000 {
		return w.Conn.Write(p)
	}
	n, err := w.Conn.Write(p[:len(p)-1000])
	if err != nil {
		return n, err
	}
	w.waiting()
	<-w.release
	rest, err := w.Conn.Write(p[n:])
	return n + rest, err
}

func TestCertificatesThatArriveTogetherCannotFillMemory(t *testing.T) {
	t.Parallel()
	onEachPort(t, func(t *testing.T, hub cappedHub, dial func() net.Conn) {
		config := hub.tls.Clone()
		config.Certificates = []tls.Certificate{forge.Crowded(t, 80_000, 0)}
		var ready, done sync.WaitGroup
		release := make(chan struct{})
		for range size(100, 1000) {
			ready.Add(1)
			conn := withheld{dial(), sync.OnceFunc(ready.Done), release}
			done.Go(func() {
				defer conn.waiting() // if it was dropped before that
				_, _ = io.Copy(io.Discard, tls.Client(conn, config))
			})
		}
		ready.Wait()
		close(release)
		done.Wait()
	})
}

// TLS refuses a key of an unknown type before any callback runs, but after it has kept the certificate.
func TestRefusedCertificatesCannotFillMemory(t *testing.T) {
	t.Parallel()
	onEachPort(t, func(t *testing.T, hub cappedHub, dial func() net.Conn) {
		config := hub.tls.Clone()
		// Among many live timers, Go is slow to drop the stopped one that holds a refused connection.
		for range 2000 {
			dial()
		}
		cert := forge.Crowded(t, 80_000, 0)
		ecPublicKey := []byte{0x2a, 0x86, 0x48, 0xce, 0x3d, 0x02, 0x01}
		cert.Certificate[0][bytes.Index(cert.Certificate[0], ecPublicKey)+len(ecPublicKey)-1] = 9
		config.Certificates = []tls.Certificate{cert}
		before := hub.peakMiB(t)
		for range size(100, 1000) {
			_, _ = io.Copy(io.Discard, tls.Client(dial(), config))
		}
		// Go drops those timers often enough that the cap alone would not show the fault.
		added := hub.peakMiB(t) - before
		if t.Logf("the certificates added %.0f MiB", added); added > 64 {
			t.Error("the Hub kept refused certificates")
		}
	})
}

// recorder keeps what a client writes, and never answers.
type recorder struct {
	net.Conn
	written []byte
}

func (r *recorder) Read([]byte) (int, error) { return 0, io.EOF }
func (r *recorder) Write(p []byte) (int, error) {
	r.written = append(r.written, p...)
	return len(p), nil
}

func TestHellosThatGrowWhenParsedCannotFillMemory(t *testing.T) {
	t.Parallel()
	onEachPort(t, func(_ *testing.T, hub cappedHub, dial func() net.Conn) {
		config := hub.tls.Clone()
		// The first is as large as TLS allows, and the second as the Hub does.
		for _, names := range []int{30_000, 3200} {
			config.NextProtos = slices.Repeat([]string{"a"}, names)
			var hello recorder
			_ = tls.Client(&hello, config).Handshake()
			var crowd sync.WaitGroup
			release := make(chan struct{})
			for range 2000 {
				conn := dial()
				crowd.Go(func() {
					defer conn.Close()
					<-release
					_, _ = conn.Write(hello.written)
					_, _ = conn.Read(make([]byte, 1))
				})
			}
			close(release)
			crowd.Wait()
		}
	})
}
