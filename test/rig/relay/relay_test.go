package relay_test

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/relay"
)

// front returns a relay to a TLS server, a request through it on a new connection, and the requests served.
func front(t *testing.T) (r *relay.Relay, get func() error, served *atomic.Int32) {
	t.Parallel()
	served = new(atomic.Int32)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served.Add(1) }))
	server.StartTLS()
	t.Cleanup(server.Close)
	r = relay.New(t, server.Listener.Addr().String())
	return r, func() error {
		defer server.Client().CloseIdleConnections()
		reply, err := server.Client().Get("https://" + r.Addr)
		if err != nil {
			return err
		}
		return reply.Body.Close()
	}, served
}

func TestASwallowedReplyWasActedOn(t *testing.T) {
	r, get, served := front(t)
	r.DropReply(2)
	if err := get(); err == nil || served.Load() != 1 || r.Struck() != 1 {
		t.Fatalf("error %v, %d served, %d struck", err, served.Load(), r.Struck())
	}
	if err := get(); err != nil {
		t.Fatal(err)
	}
}

func TestAReplyOnAnEarlierConnectionIsNotSwallowed(t *testing.T) {
	r, get, _ := front(t)
	earlier := rig.Must(tls.Dial("tcp", r.Addr, &tls.Config{InsecureSkipVerify: true}))
	defer earlier.Close()
	r.DropReply(1)
	rig.Must(io.WriteString(earlier, "GET / HTTP/1.0\r\n\r\n"))
	_, err := earlier.Read(make([]byte, 1))
	rig.OK(t, err)
	if get() == nil {
		t.Error("a new connection got its reply")
	}
}

func TestNothingIsServedThroughABlockOrAnEarlyCutUntilHealed(t *testing.T) {
	r, get, served := front(t)
	for _, fault := range []func(){r.Block, func() { r.CutAtRandom(1, 500) }} {
		fault()
		if err := get(); err == nil || served.Load() != 0 {
			t.Fatalf("error %v, %d served", err, served.Load())
		}
		r.Heal()
	}
	r.Delay(20 * time.Millisecond)
	start := time.Now()
	if err := get(); err != nil || time.Since(start) < 80*time.Millisecond || r.Accepted() != 3 {
		t.Fatalf("error %v after %s, %d accepted", err, time.Since(start), r.Accepted())
	}
}

func TestSilenceNeitherAnswersNorCloses(t *testing.T) {
	r, _, _ := front(t)
	r.Silence()
	conn, err := net.Dial("tcp", r.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_, _ = conn.Write([]byte("GET / HTTP/1.0\r\n\r\n"))
	_ = conn.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal(err)
	}
}
