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

// maxConnections is how many one agent may have to one Hub. The oldest makes way, since
// it is most likely one whose other end is gone.
const maxConnections = 8

// pass is what a connection was let in on.
type pass struct {
	served pki.Serial
	// A user has a login. A Scout has the rest, agent and ca only once it is admitted.
	login    *account.Login
	serial   pki.Serial
	notAfter time.Time
	agent    identity.AgentID
	ca       pki.Fingerprint
	// retired is when this Hub noticed the certificate's retirement, by a clock that never steps.
	retired time.Time
}

// connections lists this Hub's connections.
type connections struct {
	mu      sync.Mutex
	passes  map[ports.Connection]pass
	byAgent map[identity.AgentID][]ports.Connection
}

// put lists a connection, and returns those of its agent that are now too many.
func (c *connections) put(conn ports.Connection, held pass) (surplus []ports.Connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.passes == nil {
		c.passes, c.byAgent = map[ports.Connection]pass{}, map[identity.AgentID][]ports.Connection{}
	}
	c.passes[conn] = held
	if held.agent == "" {
		return nil
	}
	own := append(slices.DeleteFunc(c.byAgent[held.agent], closed), conn)
	c.byAgent[held.agent] = own
	return slices.Clone(own[:max(0, len(own)-maxConnections)])
}

func closed(conn ports.Connection) bool { return !conn.Open() }

// forget takes a connection off the list, and returns its pass if it was there.
func (c *connections) forget(conn ports.Connection) (pass, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	held, listed := c.passes[conn]
	delete(c.passes, conn)
	if own := slices.DeleteFunc(c.byAgent[held.agent], func(other ports.Connection) bool { return other == conn }); len(own) > 0 {
		c.byAgent[held.agent] = own
	} else {
		delete(c.byAgent, held.agent)
	}
	return held, listed
}

// open forgets the closed connections and returns a copy of the rest.
func (c *connections) open() map[ports.Connection]pass {
	c.mu.Lock()
	passes := maps.Clone(c.passes)
	c.mu.Unlock()
	for conn := range passes {
		if closed(conn) {
			c.forget(conn)
			delete(passes, conn)
		}
	}
	return passes
}

func (c *connections) count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.passes)
}

func (c *connections) of(agent identity.AgentID) []ports.Connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.byAgent[agent])
}

// sinceRetired is the time since it was first called for a connection.
func (c *connections) sinceRetired(conn ports.Connection) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	held, listed := c.passes[conn]
	if listed && held.retired.IsZero() {
		held.retired = time.Now()
		c.passes[conn] = held
	}
	return time.Since(held.retired)
}
