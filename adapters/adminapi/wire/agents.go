package wire

import (
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/policy"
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

// The routes for tokens.
var (
	CreateToken   = Call[enrollment.TokenRequest, enrollment.CreatedToken](post("/v1/tokens", auth.ManageTokens))
	RecoveryToken = Call[RecoveryRequest, enrollment.CreatedToken](post("/v1/tokens/recovery", auth.Administer))
	ListTokens    = Stream[None, lineage.TokenRecord](get("/v1/tokens", auth.ReadEnrollment))
	RevokeToken   = Call[TokenID, lineage.TokenRecord](post("/v1/tokens/revoke", auth.ManageTokens))
)

// RecoveryRequest asks for a recovery token for an agent, given by id or name.
type RecoveryRequest struct {
	Agent string `json:"agent"`
	TokenOrder
}

// TokenOrder names the request that a recovery embeds. The field's name is part of the API.
type TokenOrder = enrollment.TokenRequest

// ShowEnrollInfo returns what an installer needs. None of it is secret.
var ShowEnrollInfo = Call[None, EnrollInfo](get("/v1/directions", auth.ReadEnrollment))

// EnrollInfo is all that a host needs to enroll, except a token.
type EnrollInfo struct {
	HubURL string `json:"hub_url"`
	policy.Pins
}

// TokenID picks a token.
type TokenID struct {
	ID lineage.TokenID `json:"id"`
}
