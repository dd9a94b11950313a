package listen

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// slowToClose is a connection that is silent, and whose first Close takes a second.
type slowToClose struct {
	net.Conn
	begun, closed atomic.Bool
}

func (c *slowToClose) Close() error {
	if !c.begun.Swap(true) {
		time.Sleep(time.Second)
		c.closed.Store(true)
	}
	return c.Conn.Close()
}

// queued is a listener that accepts what is in its channel.
type queued struct {
	conns chan net.Conn
	open  context.Context
	end   context.CancelFunc
}

func (q queued) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.open.Done():
		return nil, net.ErrClosed
	}
}

func (q queued) Close() error { q.end(); return nil }
func (queued) Addr() net.Addr { return &net.TCPAddr{} }

func TestAPortStopsOnlyOnceItsEvictedSocketsAreClosed(t *testing.T) {
	for name, evictAndStop := range map[string]func(*testing.T, net.Listener){
		"HTTP": func(t *testing.T, listener net.Listener) {
			ctx, stop := context.WithTimeout(t.Context(), time.Millisecond)
			defer stop()
			limits := defaultLimits()
			limits.waiting, limits.shutdown = 0, time.Millisecond
			_ = Server{limits: limits}.ServePlain(ctx, listener)
		},
		"guarded": func(t *testing.T, listener net.Listener) {
			g := Guard(t.Context(), listener).(guarded)
			g.pending.maxSockets = 0
			_, _ = g.Accept()
			_ = g.Close()
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			pipe, _ := net.Pipe()
			conn, listener := &slowToClose{Conn: pipe}, queued{conns: make(chan net.Conn, 1)}
			listener.open, listener.end = context.WithCancel(t.Context())
			listener.conns <- conn
			if evictAndStop(t, listener); !conn.closed.Load() {
				t.Errorf("%s: the port has stopped, and is still closing a socket", name)
			}
			time.Sleep(time.Minute)
		})
	}
}
