package sqlstore

import (
	"context"
	"database/sql/driver"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// splitHosts returns one config for each host of a URL. pgx lists a host twice if it may be tried without TLS.
func splitHosts(config *pgx.ConnConfig) (each []*pgx.ConnConfig) {
	first := &pgconn.FallbackConfig{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}
	var last *pgx.ConnConfig
	for _, way := range append([]*pgconn.FallbackConfig{first}, config.Fallbacks...) {
		if last != nil && last.Host == way.Host && last.Port == way.Port {
			last.Fallbacks = append(last.Fallbacks, way)
			continue
		}
		last = config.Copy()
		last.Host, last.Port, last.TLSConfig, last.Fallbacks = way.Host, way.Port, way.TLSConfig, nil
		each = append(each, last)
	}
	return each
}

// hosts connects to the first host that will do, starting at the one that did last. pgx always starts at
// the URL's first, and a silent one would use up every caller's time.
type hosts struct {
	each  []driver.Connector
	start *atomic.Int64
}

// newHosts records its connections in open, if given.
func newHosts(configs []*pgx.ConnConfig, start *atomic.Int64, open *sockets) *hosts {
	// A ping finds a connection that died while it was idle, and database/sql then dials a new one.
	ping := stdlib.OptionShouldPing(func(_ context.Context, conn stdlib.ShouldPingParams) bool {
		return conn.IdleDuration > 10*time.Millisecond
	})
	h := &hosts{start: start}
	for _, config := range configs {
		if config = config.Copy(); open != nil {
			config.DialFunc = open.record(config.DialFunc)
		}
		h.each = append(h.each, stdlib.GetConnector(*config, ping))
	}
	return h
}

func (h *hosts) Driver() driver.Driver { return h.each[0].Driver() }

func (h *hosts) Connect(ctx context.Context) (driver.Conn, error) {
	var errs []error
	start, count := h.start.Load(), int64(len(h.each))
	for i := range count {
		at := (start + i) % count
		conn, err := h.each[at].Connect(ctx)
		if err == nil {
			h.start.Store(at)
			return pooledConn{conn.(*stdlib.Conn)}, nil
		}
		h.start.CompareAndSwap(at, (at+1)%count)
		if errs = append(errs, err); ctx.Err() != nil {
			break
		}
	}
	return nil, errors.Join(errs...)
}

// pooledConn has the pool drop a connection that an error closed. database/sql would offer it to the next
// caller, and fails one that gets three such in a row.
type pooledConn struct{ *stdlib.Conn }

var _ driver.Validator = pooledConn{}

func (c pooledConn) IsValid() bool { return !c.pgx().IsClosed() && c.pgx().PgConn().TxStatus() == 'I' }

func (c pooledConn) pgx() *pgx.Conn { return c.Conn.Conn() }

// sockets are the open connections. database/sql cannot close one that is in use, and waits for a silent one.
type sockets struct {
	mu   sync.Mutex
	open map[*socket]bool
}

type socket struct {
	net.Conn
	of *sockets
	// silent is set from markSilent until the next read, so a connection dialled meanwhile is not.
	silent atomic.Bool
}

func (s *sockets) record(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		recorded := &socket{Conn: conn, of: s}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.open[recorded] = true
		return recorded, nil
	}
}

func (s *socket) Close() error {
	s.of.mu.Lock()
	delete(s.of.open, s)
	s.of.mu.Unlock()
	return s.Conn.Close()
}

func (s *socket) Read(into []byte) (int, error) {
	n, err := s.Conn.Read(into)
	if n > 0 {
		s.silent.Store(false)
	}
	return n, err
}

func (s *sockets) all() []*socket {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.open))
}

func (s *sockets) markSilent() {
	for _, conn := range s.all() {
		conn.silent.Store(true)
	}
}

// closeIf closes some of them. Their users get the error.
func (s *sockets) closeIf(unwanted func(*socket) bool) {
	for _, conn := range s.all() {
		if unwanted(conn) {
			_ = conn.Close()
		}
	}
}

func (s *sockets) closeSilent() { s.closeIf(func(conn *socket) bool { return conn.silent.Load() }) }

func (s *sockets) closeAll() { s.closeIf(func(*socket) bool { return true }) }
