package wire

import (
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/account"
)

// The routes for agents.
var (
	ListAgents    = Stream[fleet.Filter, fleet.Agent](Get("/v1/agents", account.Viewer))
	ShowAgent     = Call[AgentName, fleet.Dossier](Get("/v1/agents/show", account.Viewer))
	RevokeAgent   = Call[AgentName, fleet.Agent](post("/v1/agents/revoke"))
	UnflagAgent   = Call[AgentName, fleet.Agent](post("/v1/agents/unflag"))
	PruneAgents   = Stream[fleet.Pruning, fleet.Agent](post("/v1/agents/prune"))
	CommandAgents = Stream[fleet.Order, fleet.Outcome](post("/v1/agents/command"))
)

// AgentName picks an agent by its id or its name.
type AgentName struct {
	Agent string `json:"agent"`
}
