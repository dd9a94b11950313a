package wire

import (
	"bytes"
	"strings"

	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// The routes for agents.
var (
	ListAgents    = Stream[fleet.Filter, fleet.Agent](get("/v1/agents", auth.ReadFleet))
	ShowAgent     = Call[AgentName, fleet.AgentDetails](get("/v1/agents/show", auth.ReadFleet))
	RevokeAgent   = Call[AgentName, fleet.Agent](post("/v1/agents/revoke", auth.Administer))
	UnflagAgent   = Call[AgentName, fleet.Agent](post("/v1/agents/unflag", auth.Administer))
	PruneAgents   = Stream[fleet.PruneRequest, fleet.Agent](post("/v1/agents/prune", auth.Administer))
	CommandAgents = Stream[fleet.CommandRequest, fleet.Outcome](post("/v1/agents/command", auth.Administer))

	PageAgents   = Call[fleet.PageRequest, fleet.Page](get("/v1/agents/page", auth.ReadFleet))
	FindAgents   = Call[AgentIDs, []fleet.Agent](get("/v1/agents/find", auth.ReadFleet))
	ShowOverview = Call[None, Overview](get("/v1/overview", auth.ReadFleet))
	// RevokeAgentFor is RevokeAgent with all of its input.
	RevokeAgentFor = Call[Revocation, fleet.Agent](RevokeAgent)
)

// AgentIDs picks agents by their ids alone.
type AgentIDs struct {
	IDs IDList `json:"ids"`
}

// IDList has commas between its ids as text.
type IDList []identity.AgentID

// MarshalText implements encoding.TextMarshaler.
func (l IDList) MarshalText() (text []byte, _ error) {
	for _, id := range l {
		text = append(append(text, id...), ',')
	}
	return bytes.TrimSuffix(text, []byte(",")), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *IDList) UnmarshalText(text []byte) error {
	for id := range strings.SplitSeq(string(text), ",") {
		*l = append(*l, identity.AgentID(id))
	}
	return nil
}

// Revocation picks an agent, and may say why it is revoked.
type Revocation struct {
	AgentName
	Reason string `json:"reason,omitempty"`
}

// Overview is the fleet in numbers, and the live Hubs. The first of them gave the answer.
type Overview struct {
	fleet.Overview
	Hubs []ports.Node `json:"hubs"`
}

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
