package wire

import (
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/fleet"
)

// The routes for agents.
var (
	ListAgents    = Stream[fleet.Filter, fleet.Agent](get("/v1/agents", auth.ReadFleet))
	ShowAgent     = Call[AgentName, fleet.AgentDetails](get("/v1/agents/show", auth.ReadFleet))
	RevokeAgent   = Call[AgentName, fleet.Agent](post("/v1/agents/revoke", auth.Administer))
	UnflagAgent   = Call[AgentName, fleet.Agent](post("/v1/agents/unflag", auth.Administer))
	PruneAgents   = Stream[fleet.PruneRequest, fleet.Agent](post("/v1/agents/prune", auth.Administer))
	CommandAgents = Stream[fleet.CommandRequest, fleet.Outcome](post("/v1/agents/command", auth.Administer))
)

// AgentName picks an agent by its id or its name.
type AgentName struct {
	Agent string `json:"agent"`
}
