package workloadapi

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"cyphers.example/scout/adapters/workloadapi/internal/caller"
)

// listener identifies each connection, and bounds the connections and open requests of each user.
type listener struct {
	*net.UnixListener
	host   *caller.Host
	limits limits

	mu           sync.Mutex
	conns        []*conn // the oldest first
	userConns    counts
	userRequests counts
	requests     int
}

// counts has a number for each uid, and forgets those at 0.
type counts map[uint32]int

func (c counts) add(uid uint32, n int) {
	if c[uid] += n; c[uid] == 0 {
		delete(c, uid)
	}
}

type conn struct {
	net.Conn
	caller *caller.Caller
	from   *listener
	// entitled is set once the caller has shown that it has an identity.
	entitled atomic.Bool
}

func newListener(socket *net.UnixListener, host *caller.Host, l limits) *listener {
	return &listener{UnixListener: socket, host: host, limits: l, userConns: counts{}, userRequests: counts{}}
}

// Accept closes a connection that is over a bound, which gRPC clients take as Unavailable.
func (l *listener) Accept() (net.Conn, error) {
	for {
		socket, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		peer, err := l.host.Identify(socket)
		if err != nil {
			socket.Close()
			continue
		}
		c := &conn{Conn: socket, caller: peer, from: l}
		dropped := l.enter(c)
		if dropped != nil {
			dropped.Close()
		}
		if dropped != c {
			return c, nil
		}
	}
}

// enter returns the connection, if any, that must go: this one, or one whose place it takes.
func (l *listener) enter(c *conn) (dropped *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	uid := c.caller.UID
	if l.userConns[uid] >= l.limits.userConns {
		return c
	}
	if len(l.conns) >= l.limits.conns {
		if dropped = l.expendable(uid); dropped == nil {
			return c
		}
	}
	l.conns = append(l.conns, c)
	l.userConns.add(uid, 1)
	return dropped
}

// expendable picks the oldest connection of the user who has the most. Users who have shown no identity
// go first, since one person can have thousands of uids in a user namespace.
func (l *listener) expendable(newcomer uint32) *conn {
	entitled := map[uint32]bool{}
	for _, c := range l.conns {
		if c.entitled.Load() {
			entitled[c.caller.UID] = true
		}
	}
	strangers := len(entitled) < len(l.userConns)
	var found *conn
	most := 0
	for _, c := range l.conns {
		if uid := c.caller.UID; entitled[uid] != strangers && l.userConns[uid] > most {
			found, most = c, l.userConns[uid]
		}
	}
	if held := l.userConns[newcomer]; strangers && (entitled[newcomer] || most > held) || most > held+1 {
		return found
	}
	return nil
}

func (c *conn) Close() error {
	l := c.from
	l.mu.Lock()
	if i := slices.Index(l.conns, c); i >= 0 {
		l.conns = slices.Delete(l.conns, i, i+1)
		l.userConns.add(c.caller.UID, -1)
	}
	l.mu.Unlock()
	c.caller.Close()
	return c.Conn.Close()
}

func (l *listener) beginRequest(c *conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	open := l.userRequests[c.caller.UID]
	if open >= l.limits.userRequests || open >= reservedRequests && l.requests >= l.limits.requests {
		return false
	}
	l.requests++
	l.userRequests.add(c.caller.UID, 1)
	return true
}

func (l *listener) endRequest(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requests--
	l.userRequests.add(c.caller.UID, -1)
}
