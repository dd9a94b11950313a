package server

import (
	"context"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

func (s Services) keyRoutes(t *table) {
	// after answers a successful change with the keys.
	after := func(ctx context.Context, err error) ([]ca.ListedKey, error) {
		if err != nil {
			return nil, exposeToAdmin(err)
		}
		return s.Authority.ListKeys(ctx)
	}
	call(t, wire.ListKeys, func(ctx context.Context, _ caller, _ wire.None) ([]ca.ListedKey, error) {
		return s.Authority.ListKeys(ctx)
	})
	call(t, wire.PrepareKey, func(ctx context.Context, who caller, in wire.NextKey) ([]ca.ListedKey, error) {
		next := ca.NextKey{Store: in.Store, Chain: []byte(in.Chain), Key: ports.KeyRef(in.Key)}
		return after(ctx, s.Authority.PrepareKey(ctx, who.Origin, in.Purpose, next))
	})
	call(t, wire.SwitchKey, func(ctx context.Context, who caller, in wire.KeySwitch) ([]ca.ListedKey, error) {
		return after(ctx, s.Authority.SwitchKey(ctx, who.Origin, in.Purpose, in.Force))
	})
	call(t, wire.RetireKey, func(ctx context.Context, who caller, in wire.KeyRetirement) ([]ca.ListedKey, error) {
		return after(ctx, s.Authority.RetireKey(ctx, who.Origin, in.Purpose, in.Pin, in.Force))
	})
	call(t, wire.ShowBundle, func(context.Context, caller, wire.None) (workload.Published, error) {
		return s.Authority.PublishedBundle()
	})
}
