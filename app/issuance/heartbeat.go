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
	if behind && s.limits.of(agent).heals.Allow() && !s.allow(n.healed, requests) {
		return workload.Versions{}
	}
	return own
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
