package issuance

import (
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/workload"
)

// Versions are those for the reply to a heartbeat. They are withheld from a host that is behind while too many
// others are, or heartbeats would undo the pace of the notices. Its next heartbeat tries again.
func (s *Service) Versions(agent identity.AgentID, beat message.Heartbeat) workload.Versions {
	n := s.notices
	n.mu.Lock()
	h := n.hosts[agent]
	n.mu.Unlock()
	own, held := s.versions(s.Rules.Current(), h.assignments), beat.Workloads
	if beat.WorkloadCount == 0 && h.identities == 0 {
		own.Bundle, own.CRL = 0, 0 // it has no use for them
	}
	behind := held.Rules < own.Rules || held.Assignments < own.Assignments || held.Bundle < own.Bundle || held.CRL < own.CRL
	requests := max(h.owed, 1)
	if held.Bundle < own.Bundle { // it may renew all, and only the Hub that it is connected to knows whether it will
		requests = max(requests, 1+min(beat.WorkloadCount, workload.MaxIdentities))
	}
	if behind && !s.mayHeal(agent, requests) {
		return workload.Versions{}
	}
	return own
}

// mayHeal counts requests against the shared pace and the agent's share of it. An agent that is past its
// share costs the others nothing, since its own word decides how often it is behind, and by how much.
func (s *Service) mayHeal(agent identity.AgentID, requests int) bool {
	share := s.limits.of(agent).heals
	if !share.Allow() {
		return true
	}
	allowed := s.allow(s.notices.healed, requests)
	if allowed {
		owe(share, requests-1)
	}
	return allowed
}

// Heard heals a lost notice of an assignment. Only the Hub that a host is connected
// to knows its assignments, and another may be the one that replies.
func (s *Service) Heard(agent identity.AgentID, beat message.Heartbeat) {
	if beat.Workloads.Rules == 0 || !s.inUse() {
		return
	}
	s.notices.mu.Lock()
	defer s.notices.mu.Unlock()
	s.notices.heard[agent] = beat.Workloads.Assignments
}

func (n *notices) takeHeard() map[identity.AgentID]int64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	taken := n.heard
	n.heard = map[identity.AgentID]int64{}
	return taken
}
