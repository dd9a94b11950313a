package issuance

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/workload"
)

// These limit each agent's tokens on each Hub. The burst lets all of a host's workloads start at once.
const tokensPerSecond, tokenBurst = 5, 3 * workload.MaxIdentities

// limits holds the limits of the agents that have asked lately.
type limits struct {
	mu      sync.Mutex
	byAgent map[identity.AgentID]*agentLimits
}

type agentLimits struct {
	turn *semaphore.Weighted
	// mayBeAtBound is set once the store has refused a certificate. It is guarded by turn.
	mayBeAtBound bool
	tokens       *rate.Limiter
	// heals is the agent's share of the pace of heartbeats' replies, in requests.
	heals *rate.Limiter
	used  time.Time // guarded by limits.mu
}

func (l *limits) of(agent identity.AgentID) *agentLimits {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byAgent == nil {
		l.byAgent = map[identity.AgentID]*agentLimits{}
	}
	own := l.byAgent[agent]
	if own == nil {
		own = &agentLimits{turn: semaphore.NewWeighted(1), tokens: rate.NewLimiter(tokensPerSecond, tokenBurst), heals: rate.NewLimiter(1, 1)}
		l.byAgent[agent] = own
	}
	own.used = time.Now()
	return own
}

// forgetIdle drops the limits that have had the time to fill up again.
func (l *limits) forgetIdle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.byAgent, func(_ identity.AgentID, own *agentLimits) bool { return time.Since(own.used) > 2*time.Minute })
}
