package server

import (
	"context"
	"iter"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/lineage"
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

func (s Services) tokenRoutes(t *table) {
	call(t, wire.CreateToken, func(ctx context.Context, who caller, in enrollment.TokenRequest) (enrollment.CreatedToken, error) {
		return s.Enrollment.CreateToken(ctx, who.Origin, in)
	})
	call(t, wire.RecoveryToken, func(ctx context.Context, who caller, in wire.RecoveryRequest) (enrollment.CreatedToken, error) {
		agent, err := s.Fleet.Resolve(ctx, in.Agent)
		if err != nil {
			return enrollment.CreatedToken{}, err
		}
		created, err := s.Enrollment.CreateRecoveryToken(ctx, who.Origin, agent.ID, in.TokenOrder)
		return created.KeepingPCRs(agent.PCRSelection(), in.TokenOrder), err
	})
	stream(t, wire.ListTokens, s.visibleTokens)
	call(t, wire.RevokeToken, s.revokeToken)
	call(t, wire.ShowEnrollInfo, func(context.Context, caller, wire.None) (wire.EnrollInfo, error) {
		return wire.EnrollInfo{HubURL: s.Enrollment.URL, Pins: s.Enrollment.Authority.Pins()}, nil
	})
}

func (s Services) visibleTokens(ctx context.Context, who caller, _ wire.None) iter.Seq2[lineage.TokenRecord, error] {
	return auth.VisibleTokens(who.Role, s.Enrollment.Tokens(ctx))
}

func (s Services) revokeToken(ctx context.Context, who caller, in wire.TokenID) (found lineage.TokenRecord, err error) {
	for token, err := range s.visibleTokens(ctx, who, wire.None{}) {
		if err != nil {
			return found, err
		}
		if token.ID == in.ID {
			found = token
			break
		}
	}
	if found.ID == "" {
		return found, enrollment.ErrNoSuchToken
	}
	found.Revoked = true
	return found, s.Enrollment.RevokeToken(ctx, who.Origin, found.ID)
}
