package fleet

import (
	"maps"
	"slices"
	"sync"
	"time"

	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// These are how many connections one agent or user may have to one Hub. The oldest is closed first, since its peer
// is the most likely to be gone.
const (
	maxAgentConnections = 8
	maxUserConnections  = 32
)

// client is an agent or a user. It is zero for a connection that is not yet admitted.
type client struct {
	agent identity.AgentID
	user  account.Name
}

// connInfo holds the credentials of a connection.
type connInfo struct {
	served pki.Serial // of the Hub's certificate
	// A user has only login. A Scout has the other fields, and gets agent and ca once it is admitted.
	login    *account.Login
	serial   pki.Serial
	notAfter time.Time
	agent    identity.AgentID
	ca       pki.Fingerprint
	// retired is when this Hub noticed the certificate's retirement, by the monotonic clock.
	retired time.Time
	receipt receiptState
}

func (i connInfo) owner() client {
	if i.login != nil {
		return client{user: i.login.Name}
	}
	return client{agent: i.agent}
}

// connections lists this Hub's connections.
type connections struct {
	mu       sync.Mutex
	byConn   map[ports.Connection]connInfo
	byClient map[client][]ports.Connection
}

// put lists a connection, and returns its owner's connections that exceed the limit.
func (c *connections) put(conn ports.Connection, info connInfo) (surplus []ports.Connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byConn == nil {
		c.byConn, c.byClient = map[ports.Connection]connInfo{}, map[client][]ports.Connection{}
	}
	c.byConn[conn] = info
	if info.owner() == (client{}) {
		return nil
	}
	own := append(slices.DeleteFunc(c.byClient[info.owner()], closed), conn)
	c.byClient[info.owner()] = own
	limit := maxAgentConnections
	if info.login != nil {
		limit = maxUserConnections
	}
	return slices.Clone(own[:max(0, len(own)-limit)])
}

func closed(conn ports.Connection) bool { return !conn.Open() }

// forget takes a connection off the list, and returns its credentials if it was listed.
func (c *connections) forget(conn ports.Connection) (connInfo, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	info, listed := c.byConn[conn]
	delete(c.byConn, conn)
	if own := slices.DeleteFunc(c.byClient[info.owner()], func(other ports.Connection) bool { return other == conn }); len(own) > 0 {
		c.byClient[info.owner()] = own
	} else {
		delete(c.byClient, info.owner())
	}
	return info, listed
}

// open forgets the closed connections and returns a copy of the rest.
func (c *connections) open() map[ports.Connection]connInfo {
	c.mu.Lock()
	byConn := maps.Clone(c.byConn)
	c.mu.Unlock()
	for conn := range byConn {
		if closed(conn) {
			c.forget(conn)
			delete(byConn, conn)
		}
	}
	return byConn
}

func (c *connections) count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.byConn)
}

func (c *connections) of(who client) []ports.Connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.byClient[who])
}

func (c *connections) owner(conn ports.Connection) client {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byConn[conn].owner()
}

// sinceRetired returns the time since it was first called for a connection.
func (c *connections) sinceRetired(conn ports.Connection) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	info, listed := c.byConn[conn]
	if listed && info.retired.IsZero() {
		info.retired = time.Now()
		c.byConn[conn] = info
	}
	return time.Since(info.retired)
}
