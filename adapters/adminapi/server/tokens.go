package server

import (
	"context"
	"iter"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/lineage"
)

func (s Services) tokenRoutes(t *table) {
	call(t, wire.CreateToken, func(ctx context.Context, who caller, in enrollment.TokenOrder) (enrollment.Invitation, error) {
		return s.Enrollment.Invite(ctx, who.Origin, in)
	})
	call(t, wire.RecoveryToken, func(ctx context.Context, who caller, in wire.RecoveryOrder) (enrollment.Invitation, error) {
		agent, err := s.Fleet.Resolve(ctx, in.Agent)
		if err != nil {
			return enrollment.Invitation{}, err
		}
		return s.Enrollment.InviteBack(ctx, who.Origin, agent.ID, in.TokenOrder)
	})
	stream(t, wire.ListTokens, s.visibleTokens)
	call(t, wire.RevokeToken, s.revokeToken)
	call(t, wire.ShowDirections, func(context.Context, caller, wire.None) (wire.Directions, error) {
		return wire.Directions{HubURL: s.Enrollment.URL, Pins: s.Enrollment.Authority.Pins()}, nil
	})
}

func (s Services) visibleTokens(ctx context.Context, who caller, _ wire.None) iter.Seq2[lineage.Grant, error] {
	return func(yield func(lineage.Grant, error) bool) {
		for grant, err := range s.Enrollment.Tokens(ctx) {
			hidden := err == nil && grant.Recovers != "" && who.Role == account.Enroller
			if !hidden && !yield(grant, err) {
				return
			}
		}
	}
}

func (s Services) revokeToken(ctx context.Context, who caller, in wire.TokenID) (found lineage.Grant, err error) {
	for grant, err := range s.visibleTokens(ctx, who, wire.None{}) {
		if err != nil {
			return found, err
		}
		if grant.ID == in.ID {
			found = grant
			break
		}
	}
	if found.ID == "" {
		return found, enrollment.ErrNoSuchToken
	}
	found.Revoked = true
	return found, s.Enrollment.RevokeToken(ctx, who.Origin, found.ID)
}
