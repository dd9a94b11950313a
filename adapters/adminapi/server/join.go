package server

import (
	"context"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/joining"
)

func (s Services) joinRoutes(t *table) {
	call(t, wire.ListJoinRules, func(ctx context.Context, _ caller, _ wire.None) ([]joining.Summary, error) {
		return s.Joining.List(ctx)
	})
	call(t, wire.ShowJoinRule, func(ctx context.Context, _ caller, in wire.JoinRuleName) (joining.Details, error) {
		return s.Joining.Show(ctx, in.Name)
	})
	call(t, wire.AddJoinRule, func(ctx context.Context, who caller, in joining.AddRequest) (joining.Summary, error) {
		return s.Joining.Add(ctx, who.Origin, in)
	})
	call(t, wire.RemoveJoinRule, func(ctx context.Context, who caller, in wire.JoinRuleName) (joining.Summary, error) {
		return s.Joining.Remove(ctx, who.Origin, in.Name)
	})
	call(t, wire.AllowChips, func(ctx context.Context, who caller, in joining.ChipsRequest) (joining.ChipsOutcome, error) {
		return s.Joining.Allow(ctx, who.Origin, in)
	})
	call(t, wire.DisallowChips, func(ctx context.Context, who caller, in joining.ChipsRequest) (joining.ChipsOutcome, error) {
		return s.Joining.Disallow(ctx, who.Origin, in)
	})
	call(t, wire.ListBars, func(ctx context.Context, _ caller, _ wire.None) ([]joining.Bar, error) {
		return s.Joining.Bars(ctx)
	})
	call(t, wire.Unbar, func(ctx context.Context, who caller, in wire.BarredInstance) (joining.Bar, error) {
		return s.Joining.Unbar(ctx, who.Origin, in.Instance)
	})
}
