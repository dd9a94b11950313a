package fleet

import (
	"maps"
	"slices"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/workload"
)

// Workloads keeps hosts' workloads current. It answers from memory.
type Workloads interface {
	// Heard is called for every heartbeat of the deployment.
	Heard(agent identity.AgentID, beat message.Heartbeat)
	// Versions are those for the reply to a heartbeat.
	Versions(agent identity.AgentID, beat message.Heartbeat) workload.Versions
}

// ConnectedAgents lists the agents that are connected to this Hub.
func (s *Service) ConnectedAgents() []identity.AgentID {
	s.connections.mu.Lock()
	defer s.connections.mu.Unlock()
	return slices.Collect(maps.Keys(s.connections.byAgent))
}
