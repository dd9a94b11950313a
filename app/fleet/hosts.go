package fleet

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"cyphers.example/scout/domain/identity"
)

// What a host sends is paid for in units: one a message, and one more for each unitSize of it.
const unitSize = 8 << 10

func units(size int) int { return 1 + size/unitSize }

// host is what this Hub remembers of an agent's recent messages.
type host struct {
	// Past its allowance a host's messages are dropped unread, and it sends them again.
	// Past the Hub's patience its connections are cut.
	allowance, patience *rate.Limiter
	// backlog holds the units of its reports that are not yet stored.
	backlog *semaphore.Weighted
	heard   time.Time // guarded by hosts.mu

	mu        sync.Mutex
	processes processes
	// stored is closed once its latest report is dealt with.
	stored chan struct{}
}

type hosts struct {
	mu   sync.Mutex
	byID map[identity.AgentID]*host
}

func (h *hosts) heardFrom(agent identity.AgentID) *host {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byID == nil {
		h.byID = map[identity.AgentID]*host{}
	}
	from := h.byID[agent]
	if from == nil {
		from = &host{allowance: rate.NewLimiter(100, 400), patience: rate.NewLimiter(2000, 4000), backlog: semaphore.NewWeighted(128)}
		h.byID[agent] = from
	}
	from.heard = time.Now()
	return from
}

func (h *hosts) forgetQuiet(quiet time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.byID, func(_ identity.AgentID, from *host) bool { return time.Since(from.heard) > quiet })
}

// heard notes a message, and cuts off a sender that floods.
func (s *Service) heard(agent identity.AgentID, size int) *host {
	from := s.hosts.heardFrom(agent)
	if !from.patience.AllowN(time.Now(), units(size)) {
		for _, conn := range s.connections.of(agent) {
			s.cut(conn, "it sends too much")
		}
	}
	return from
}

func (h *host) afford(size int) bool { return h.allowance.AllowN(time.Now(), units(size)) }
