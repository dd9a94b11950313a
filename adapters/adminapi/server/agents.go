package server

import (
	"context"
	"iter"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/fleet"
)

func (s Services) agentRoutes(t *table) {
	stream(t, wire.ListAgents, func(ctx context.Context, _ caller, in fleet.Filter) iter.Seq2[fleet.Agent, error] {
		return s.Fleet.List(ctx, in)
	})
	call(t, wire.ShowAgent, func(ctx context.Context, _ caller, in wire.AgentName) (fleet.AgentDetails, error) {
		return s.Fleet.Show(ctx, in.Agent)
	})
	call(t, wire.RevokeAgent, func(ctx context.Context, who caller, in wire.AgentName) (fleet.Agent, error) {
		return s.Fleet.Revoke(ctx, who.Origin, in.Agent)
	})
	call(t, wire.UnflagAgent, func(ctx context.Context, who caller, in wire.AgentName) (fleet.Agent, error) {
		return s.Fleet.Unflag(ctx, who.Origin, in.Agent)
	})
	stream(t, wire.PruneAgents, func(ctx context.Context, who caller, in fleet.PruneRequest) iter.Seq2[fleet.Agent, error] {
		return s.Fleet.Prune(ctx, who.Origin, in)
	})
	stream(t, wire.CommandAgents, func(ctx context.Context, who caller, in fleet.CommandRequest) iter.Seq2[fleet.Outcome, error] {
		return s.Fleet.Command(ctx, who.Origin, in)
	})
}
