package listen

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/domain/fault"
)

// reuseBytes is how much a connection may have sent and still be kept for another request. All that it sent counts
// against the pending connections' limit, so a busy client must reconnect now and then.
const reuseBytes = 16 << 10

type connKey struct{}

var errBusy = fault.Unreachable.Errorf("the Hub is too busy").Code(fault.Unavailable).Hint("try again shortly")

// ServeHTTP calls the handler once the whole request has arrived and has a turn.
func (p *port) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := r.Context().Value(connKey{}).(*conn)
	r.RemoteAddr = c.RemoteAddr().String() // net/http asked before a balancer could name the client
	if err := p.prepare(w, r, c); err != nil {
		if c.isEvicted() {
			panic(http.ErrAbortHandler) // the connection is closed, so net/http need not reply or linger
		}
		w.Header().Set("Connection", "close")
		problem.Write(w, r, err)
		return
	}
	defer c.awaitPeer()
	r.TLS = c.state
	p.handler.ServeHTTP(w, r)
}

func (p *port) prepare(w http.ResponseWriter, r *http.Request, c *conn) error {
	if p.config != nil && c.state == nil {
		w.Header().Set("Upgrade", "TLS/1.3, HTTP/1.1")
		leaveBodyUnread(w, r)
		return fault.Transport.Errorf("this port speaks TLS, and the request was plain HTTP").
			Code(fault.TLSRequired).Hint("use https://%s", cmp.Or(r.Host, c.LocalAddr().String()))
	}
	if err := p.receiveBody(w, r, c); err != nil {
		return err
	}
	c.served.Store(true)
	if !c.takeTurn(p.handlers) {
		// The wait is random, so that clients refused together do not return together.
		return errBusy.RetryAfter(time.Second + rand.N(9*time.Second))
	}
	if p.pending.leave(c.socket) > reuseBytes {
		w.Header().Set("Connection", "close")
	}
	return nil
}

// receiveBody reads the body ahead of the handler, so that a slow sender holds no turn.
func (p *port) receiveBody(w http.ResponseWriter, r *http.Request, c *conn) error {
	if r.ContentLength == 0 {
		return nil
	}
	if p.readsOwnBody != nil && p.readsOwnBody(r) {
		w.Header().Set("Connection", "close") // so that net/http does not wait for the body before a refusal
		r.Body = &progressBody{ReadCloser: r.Body, conn: c}
		return nil
	}
	if r.ContentLength > p.maxBody {
		leaveBodyUnread(w, r)
		return problem.TooLarge(p.maxBody)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, &progressBody{ReadCloser: r.Body, conn: c}, p.maxBody))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return problem.TooLarge(p.maxBody)
	}
	if err != nil {
		leaveBodyUnread(w, r)
		return fault.Unreachable.Errorf("the request's body did not arrive whole").Code(fault.Unavailable).Hint("try again")
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	return nil
}

// leaveBodyUnread makes net/http pause between the reply and the close. Otherwise the TCP reset for the unread
// bytes could overtake the reply. Exceeding a MaxBytesReader is the only way to ask for that.
func leaveBodyUnread(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 {
		_, _ = io.ReadAll(http.MaxBytesReader(w, io.NopCloser(strings.NewReader("x")), 0))
	}
}
