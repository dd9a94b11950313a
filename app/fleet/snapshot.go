package fleet

import (
	"context"
	"sync"
	"time"

	"cyphers.example/scout/ports"
)

const (
	censusLife    = 10 * time.Second
	censusTimeout = 3 * time.Second
	// silentBeats is how many heartbeats an agent must miss to count as silent.
	silentBeats = 5
)

// Snapshot is the fleet in numbers.
type Snapshot struct {
	// Scouts and Users are the connections to this Hub.
	Scouts, Users int
	// Census is of the whole deployment, and must not be changed. While the database is away it is the last one taken.
	Census ports.AgentCounts
}

type cachedCensus struct {
	mu    sync.Mutex
	tried time.Time
	last  ports.AgentCounts
}

// Snapshot is cheap however often it is called, since a census serves for some seconds.
func (s *Service) Snapshot(ctx context.Context) Snapshot {
	snapshot := Snapshot{Census: s.takeCensus(ctx)}
	for _, held := range s.connections.open() {
		switch {
		case held.login != nil:
			snapshot.Users++
		case held.agent != "":
			snapshot.Scouts++
		}
	}
	return snapshot
}

func (s *Service) takeCensus(ctx context.Context) ports.AgentCounts {
	s.census.mu.Lock()
	defer s.census.mu.Unlock()
	if time.Since(s.census.tried) < censusLife {
		return s.census.last
	}
	ctx, cancel := context.WithTimeout(ctx, censusTimeout)
	defer cancel()
	now := s.Now()
	if census, err := s.Store.Census(ctx, now, now.Add(-silentBeats*s.Settings().HeartbeatInterval.Duration())); err == nil {
		s.census.last = census
	}
	s.census.tried = time.Now()
	return s.census.last
}
