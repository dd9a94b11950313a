package fleet

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"cyphers.example/scout/domain/identity"
)

// Rate limits count units: one for each message, and one more for each unitSize bytes of it.
const unitSize = 8 << 10

func units(size int) int { return 1 + size/unitSize }

// revokedFor is how long an agent counts as revoked without the database saying so again. It ends, since a failover
// to a lagging standby can undo a revocation.
const revokedFor = 2 * time.Minute

// sender is what this Hub remembers of an agent's recent messages.
type sender struct {
	// Messages over readLimit are dropped unread, and the host sends them again.
	readLimit *rate.Limiter
	// backlog holds the units of its reports that are not yet stored.
	backlog     *semaphore.Weighted
	lastMessage time.Time // guarded by senders.mu

	mu        sync.Mutex
	processes processes
	// revoked is when a Hub last found the agent revoked.
	revoked time.Time
	// stored is closed once its latest report has been handled.
	stored chan struct{}
}

type senders struct {
	mu   sync.Mutex
	byID map[identity.AgentID]*sender
}

func (s *senders) get(agent identity.AgentID) *sender {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byID == nil {
		s.byID = map[identity.AgentID]*sender{}
	}
	from := s.byID[agent]
	if from == nil {
		from = &sender{readLimit: rate.NewLimiter(100, 400), backlog: semaphore.NewWeighted(128)}
		s.byID[agent] = from
	}
	from.lastMessage = time.Now()
	return from
}

// markRevoked notes that an agent is revoked, if it has sent anything lately.
func (s *senders) markRevoked(agent identity.AgentID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if from := s.byID[agent]; from != nil {
		from.mu.Lock()
		defer from.mu.Unlock()
		from.revoked = time.Now()
	}
}

func (s *sender) isRevoked() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.revoked.IsZero() && time.Since(s.revoked) < revokedFor
}

func (s *senders) forgetIdle(idle time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.byID, func(_ identity.AgentID, from *sender) bool { return time.Since(from.lastMessage) > idle })
}

func (s *sender) withinLimit(size int) bool { return s.readLimit.AllowN(time.Now(), units(size)) }
