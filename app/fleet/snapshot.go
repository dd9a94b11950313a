package fleet

import (
	"context"
	"sync"
	"time"

	"cyphers.example/scout/ports"
)

const (
	countsMaxAge  = 10 * time.Second
	countsTimeout = 3 * time.Second
	// silentBeats is how many heartbeats an agent must miss to count as silent.
	silentBeats = 5
)

// Snapshot is the fleet in numbers.
type Snapshot struct {
	// Scouts and Users are the connections to this Hub.
	Scouts, Users int
	// Census covers the whole deployment, and must not be changed. It is stale while the database is unavailable.
	Census ports.AgentCounts
}

type cachedCounts struct {
	mu    sync.Mutex
	tried time.Time
	last  ports.AgentCounts
}

// Snapshot is cheap to call often, since it caches the counts for some seconds.
func (s *Service) Snapshot(ctx context.Context) Snapshot {
	snapshot := Snapshot{Census: s.countAgents(ctx)}
	for _, info := range s.connections.open() {
		switch {
		case info.login != nil:
			snapshot.Users++
		case info.agent != "":
			snapshot.Scouts++
		}
	}
	return snapshot
}

func (s *Service) countAgents(ctx context.Context) ports.AgentCounts {
	s.counts.mu.Lock()
	defer s.counts.mu.Unlock()
	if time.Since(s.counts.tried) < countsMaxAge {
		return s.counts.last
	}
	ctx, cancel := context.WithTimeout(ctx, countsTimeout)
	defer cancel()
	now := s.Now()
	if counts, err := s.Store.Census(ctx, now, s.silentSince(now)); err == nil {
		s.counts.last = counts
	}
	s.counts.tried = time.Now()
	return s.counts.last
}
