package listen

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/test/rig"
)

// Rates, in bytes a second.
const slowLink, dripping = 32_000 / 8, 500

// pacedConn moves rate bytes a second each way.
type pacedConn struct {
	net.Conn
	rate int
}

func (c pacedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), c.rate)])
	time.Sleep(time.Duration(n) * time.Second / time.Duration(c.rate))
	return n, err
}

func (c pacedConn) Write(p []byte) (written int, err error) {
	for n := 0; written < len(p) && err == nil; written += n {
		time.Sleep(time.Second)
		n, err = c.Conn.Write(p[written:min(len(p), written+c.rate)])
	}
	return written, err
}

type pipeListener struct {
	queuedListener
	close context.CancelFunc
}

func (l pipeListener) Close() error { l.close(); return nil }

// exchange sends and receives so many bytes at a rate, under the default limits.
func exchange(t *testing.T, rate, up, down int) (received int64) {
	near, far := net.Pipe()
	defer near.Close()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	listener := pipeListener{make(queuedListener, 1), stop}
	listener.queuedListener <- far
	context.AfterFunc(ctx, func() { close(listener.queuedListener) })
	go func() {
		_ = Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if time.Sleep(45 * time.Second * time.Duration(min(up, 1))); r.Context().Err() == nil { // longer than a read deadline
				_, _ = w.Write(make([]byte, down))
			}
		})}.ServePlain(ctx, listener)
	}()
	link, sent := pacedConn{near, rate}, make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = fmt.Fprintf(link, "POST / HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n\r\n%s", up, make([]byte, up))
	}()
	if resp, err := http.ReadResponse(bufio.NewReader(link), nil); err == nil {
		defer resp.Body.Close()
		if resp.StatusCode == http.StatusOK {
			received, _ = io.Copy(io.Discard, resp.Body)
		}
	}
	near.Close()
	<-sent
	time.Sleep(time.Minute) // for the server's goroutines to end
	return received
}

func TestASlowLinkIsServedAndADrippingPeerIsDropped(t *testing.T) {
	for name, c := range map[string]struct {
		rate, up, down int
		served         bool
	}{
		"a policy":           {slowLink, 0, 330_000, true},
		"a large CRL":        {slowLink, 0, 8 << 20, true},
		"a large request":    {slowLink, 1 << 20, 10, true},
		"a dripping reader":  {dripping, 0, 330_000, false},
		"a dripping request": {dripping, 330_000, 10, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				if got := exchange(t, c.rate, c.up, c.down); (got == int64(c.down)) != c.served {
					t.Errorf("%d of %d bytes arrived", got, c.down)
				}
				if took := time.Since(began) - time.Minute; !c.served && took > 70*time.Second {
					t.Errorf("it was dropped only after %s", took)
				}
			})
		})
	}
}

func TestTheKernelQueuesLittleForAStalledReader(t *testing.T) {
	queued := make(chan int, 1)
	f := newFixture(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		n, _ := w.Write(make([]byte, 16<<20))
		queued <- n
	}))
	f.server, f.limits.reply = nil, time.Second
	conn := f.start().connect("")
	rig.OK(t, conn.(*net.TCPConn).SetReadBuffer(64<<10))
	rig.Must(io.WriteString(conn, aRequest))
	if n := <-queued; n > 512<<10 {
		t.Errorf("%d bytes were taken from the handler, so a slow reader would show no progress for minutes", n)
	}
}
