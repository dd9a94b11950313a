// Package listen serves HTTP on ports that anyone can reach, and guards the one for NATS. It spends
// CPU on a bounded number of clients at a time, and lets no slow or silent client hold up another.
package listen

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"time"

	"golang.org/x/time/rate"

	"cyphers.example/scout/app/gate"
)

// Server serves one handler over HTTP/1.1.
type Server struct {
	// Handler is called once a request has arrived whole. The write deadline follows the reply's
	// progress. A handler that may pause for a minute moves the deadline with http.ResponseController.
	Handler http.Handler
	// MaxBody is the largest request body in bytes. Zero means 1 MiB.
	MaxBody int64
	// ReadsOwnBody, if set, picks requests whose body is not read ahead, and to which MaxBody does not apply.
	// Handler must check who sent such a request before it reads the body, and must bound it.
	ReadsOwnBody func(*http.Request) bool
	// Backlog, if set, counts the handshakes and requests that run or wait.
	Backlog *gate.Group

	limits limits
}

type limits struct {
	header, request, reply, idle, shutdown time.Duration

	// These limit the pending connections, and the bytes that they have sent.
	waiting, waitingBytes int

	handshakes, handlers gate.Capacity
}

func defaultLimits() limits {
	cores := runtime.GOMAXPROCS(0)
	return limits{
		header: 10 * time.Second, request: 30 * time.Second, reply: time.Minute,
		idle: 30 * time.Second, shutdown: 5 * time.Second,
		waiting: 4096, waitingBytes: 16 << 20,
		handshakes: gate.Capacity{Running: cores, Queued: min(512*cores, 2048), Wait: 5 * time.Second},
		// Handlers also wait for the database, which commits many together.
		handlers: gate.Capacity{Running: 256, Queued: 1024, Wait: 5 * time.Second},
	}
}

// ServeTLS serves until ctx ends, then lets running requests finish and returns nil.
// It closes the listener. Plain HTTP is answered with 426.
func (s Server) ServeTLS(ctx context.Context, listener net.Listener, config *tls.Config) error {
	return s.serve(ctx, listener, gated(config))
}

// ServePlain is ServeTLS without TLS, for public data.
func (s Server) ServePlain(ctx context.Context, listener net.Listener) error {
	return s.serve(ctx, listener, nil)
}

func (s Server) serve(ctx context.Context, listener net.Listener, config *tls.Config) error {
	limits := cmp.Or(s.limits, defaultLimits())
	open, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	port := &port{
		Listener: listener, open: open, config: config, limits: limits,
		handler: s.Handler, maxBody: cmp.Or(s.MaxBody, 1<<20), readsOwnBody: s.ReadsOwnBody,
		pending:    &pendingConns{maxSockets: limits.waiting, maxBytes: limits.waitingBytes},
		handshakes: gate.New(limits.handshakes), handlers: gate.New(limits.handlers),
	}
	s.Backlog.Add(port.handshakes, port.handlers)
	server := &http.Server{
		Handler:           port,
		ReadHeaderTimeout: limits.header,
		ReadTimeout:       limits.request,
		WriteTimeout:      limits.reply,
		IdleTimeout:       limits.idle,
		MaxHeaderBytes:    16 << 10,
		ErrorLog:          slog.NewLogLogger(slog.Default().Handler(), slog.LevelError),
		BaseContext:       func(net.Listener) context.Context { return context.WithoutCancel(ctx) },
		ConnContext:       func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
		ConnState: func(c net.Conn, state http.ConnState) {
			if state == http.StateIdle { // net/http has lifted the deadline, but TLS still answers key updates
				_ = c.SetWriteDeadline(time.Now().Add(limits.reply))
			}
		},

		DisableGeneralOptionsHandler: true, // it would answer without a turn, and without TLS
	}
	defer port.pending.stop()
	defer server.Close()
	defer cutOff()
	defer listener.Close() // in case ctx ended before Serve began
	server.RegisterOnShutdown(port.pending.closeUnserved)

	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(port) }()
	select {
	case err := <-stopped:
		return fmt.Errorf("serving on %s: %w", listener.Addr(), err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), limits.shutdown)
	defer cancel()
	context.AfterFunc(grace, cutOff) // Shutdown ignores its context while TLS writes to a peer that does not read
	if err := server.Shutdown(grace); err != nil {
		slog.Warn("cut off unfinished requests to stop", "addr", listener.Addr().String())
	}
	<-stopped //nolint:errcheck // after Shutdown it is always http.ErrServerClosed
	return nil
}

// port is the state that one listener's connections share.
type port struct {
	net.Listener
	open    context.Context // its end closes every socket
	config  *tls.Config     // nil on a plain port
	limits  limits
	handler http.Handler
	maxBody int64

	readsOwnBody func(*http.Request) bool

	pending              *pendingConns
	handshakes, handlers *gate.Gate
	spareBytes           *rate.Limiter // only under Guard
}

// Accept reads nothing, so a silent client costs the next one no time.
func (p *port) Accept() (net.Conn, error) {
	raw, err := p.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{socket: p.newSocket(raw)}
	if p.config != nil {
		c.tls = tls.Server(c.socket, p.config)
	}
	return c, nil
}
