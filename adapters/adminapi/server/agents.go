package server

import (
	"context"
	"iter"
	"slices"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/lineage"
)

func (s Services) agentRoutes(t *table) {
	stream(t, wire.ListAgents, func(ctx context.Context, _ caller, in fleet.Filter) iter.Seq2[fleet.Agent, error] {
		if in.Sort == "" {
			return s.Fleet.List(ctx, in)
		}
		return s.Index.List(ctx, in)
	})
	call(t, wire.PageAgents, func(ctx context.Context, _ caller, in fleet.PageRequest) (fleet.Page, error) {
		return s.Index.Page(ctx, in)
	})
	call(t, wire.FindAgents, func(ctx context.Context, _ caller, in wire.AgentIDs) ([]fleet.Agent, error) {
		return s.Index.Among(ctx, in.IDs)
	})
	call(t, wire.ShowOverview, s.overview)
	call(t, wire.ShowAgent, func(ctx context.Context, _ caller, in wire.AgentName) (fleet.AgentDetails, error) {
		return s.Fleet.Show(ctx, in.Agent)
	})
	call(t, wire.RevokeAgentFor, func(ctx context.Context, who caller, in wire.Revocation) (fleet.Agent, error) {
		return s.Fleet.RevokeFor(ctx, who.Origin, in.Agent, in.Reason)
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

func (s Services) overview(ctx context.Context, _ caller, _ wire.None) (overview wire.Overview, err error) {
	if overview.Overview, err = s.Index.Overview(ctx); err != nil {
		return overview, err
	}
	if overview.Hubs, err = s.Authority.Cluster.Live(ctx); err == nil {
		overview.Hubs[0].Warnings = slices.Concat(overview.Hubs[0].Warnings, s.Auth.Warnings(), s.Upkeep.Warnings())
	}
	return overview, err
}

func (s Services) tokenRoutes(t *table) {
	tokens := auth.Tokens{Auth: s.Auth, Enrollment: s.Enrollment}
	call(t, wire.CreateToken, tokens.Create)
	call(t, wire.RecoveryToken, func(ctx context.Context, who caller, in wire.RecoveryRequest) (enrollment.CreatedToken, error) {
		agent, err := s.Fleet.Resolve(ctx, in.Agent)
		if err != nil {
			return enrollment.CreatedToken{}, err
		}
		created, err := s.Enrollment.CreateRecoveryToken(ctx, who.Origin, agent.ID, in.TokenOrder)
		return created.KeepingPCRs(agent.PCRSelection(), in.TokenOrder), err
	})
	stream(t, wire.ListTokens, func(ctx context.Context, who caller, _ wire.None) iter.Seq2[lineage.TokenRecord, error] {
		return tokens.List(ctx, who)
	})
	call(t, wire.RevokeToken, func(ctx context.Context, who caller, in wire.TokenID) (lineage.TokenRecord, error) {
		return tokens.Revoke(ctx, who, in.ID)
	})
	call(t, wire.ShowEnrollInfo, func(context.Context, caller, wire.None) (wire.EnrollInfo, error) {
		return wire.EnrollInfo{HubURL: s.Enrollment.URL, Pins: s.Enrollment.Authority.Pins()}, nil
	})
}
