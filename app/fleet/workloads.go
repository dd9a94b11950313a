package fleet

import (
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
	agents := make([]identity.AgentID, 0, len(s.connections.byClient))
	for owner := range s.connections.byClient {
		if owner.agent != "" {
			agents = append(agents, owner.agent)
		}
	}
	return agents
}
