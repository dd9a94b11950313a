package listen

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"os/exec"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"cyphers.example/scout/app/gate"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
)

// askForKeyUpdate makes the server's TLS write, from within a read. Go's client cannot ask for that.
const askForKeyUpdate = "K\n"

// connectOpenSSL returns functions to type into s_client, and to wait for a line from it.
func (f *fixture) connectOpenSSL() (send, await func(string)) {
	rig.Need(f.t, "openssl")
	ctx, cancel := context.WithTimeout(f.t.Context(), 2*rig.Timeout)
	client := exec.CommandContext(ctx, "openssl", "s_client", "-msg", "-connect", f.addr)
	keys, lines := rig.Must(client.StdinPipe()), bufio.NewScanner(rig.Must(client.StdoutPipe()))
	rig.OK(f.t, client.Start())
	f.t.Cleanup(func() { cancel(); _ = client.Wait() })
	return func(text string) { rig.Must(io.WriteString(keys, text)) }, func(pattern string) {
		for line := regexp.MustCompile(pattern); !line.MatchString(lines.Text()); {
			if !lines.Scan() {
				f.t.Fatalf("openssl never printed %s", pattern)
			}
		}
	}
}

func TestAKeyUpdateDoesNotFreeARunningRequestsTurn(t *testing.T) {
	hold, held, _ := holdFirst(t)
	f := newFixture(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { hold() }))
	f.limits.handlers = gate.Capacity{Running: 1}
	send, await := f.start().connectOpenSSL()
	send(aRequest)
	<-held
	send(askForKeyUpdate)
	await(`^<<< .*KeyUpdate`)
	if _, err := f.post(nil); fault.CodeOf(err) != fault.Unavailable {
		t.Errorf("a second request got %v", err)
	}
}

// clog is a listener for one connection, whose send buffer is full once the test says so.
type clog struct {
	net.Listener
	full, stuck, closed atomic.Bool
}

func (c *clog) Accept() (net.Conn, error) {
	raw, err := c.Listener.Accept()
	unread, _ := net.Pipe()
	return cloggedConn{raw, c, unread}, err
}

type cloggedConn struct {
	net.Conn
	clog   *clog
	unread net.Conn
}

func (c cloggedConn) Write(p []byte) (int, error) {
	if !c.clog.full.Load() {
		return c.Conn.Write(p)
	}
	c.clog.stuck.Store(true)
	return c.unread.Write(p)
}

func (c cloggedConn) SetWriteDeadline(t time.Time) error { return c.unread.SetWriteDeadline(t) }

func (c cloggedConn) Close() error {
	c.clog.closed.Store(true)
	c.unread.Close()
	return c.Conn.Close()
}

// stallKeyUpdate leaves an idle connection's TLS in a write that the client does not read.
func (f *fixture) stallKeyUpdate() *clog {
	c := &clog{Listener: rig.Must(net.Listen("tcp", "127.0.0.1:0"))}
	send, await := f.startOn(c).connectOpenSSL()
	send(aRequest)
	await(`^HTTP/1.1 200`)
	c.full.Store(true)
	send(askForKeyUpdate)
	rig.Eventually(f.t, "the answer to the key update", c.stuck.Load)
	return c
}

func TestAnUnreadKeyUpdateDoesNotKeepAConnectionOpen(t *testing.T) {
	f := newFixture(t, echo)
	f.limits.reply, f.limits.idle = 5*time.Second, 5*time.Second // long enough to get stuck first on a busy machine
	rig.Eventually(t, "the server to hang up", f.stallKeyUpdate().closed.Load)
}

func TestAnUnreadKeyUpdateDoesNotHoldUpStopping(t *testing.T) {
	f := newFixture(t, echo)
	f.limits.shutdown = time.Millisecond
	f.stallKeyUpdate()
	var stopped atomic.Bool
	go func() { _ = f.stop(); stopped.Store(true) }()
	rig.Eventually(t, "the server to stop", stopped.Load)
}
