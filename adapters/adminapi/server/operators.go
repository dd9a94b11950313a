package server

import (
	"context"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/upkeep"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/settings"
)

func (s Services) upkeepRoutes(t *table) {
	call(t, wire.ShowSettings, func(ctx context.Context, _ caller, _ wire.None) (settings.Settings, error) {
		err := s.Upkeep.Refresh(ctx)
		return s.Upkeep.Settings(), err
	})
	call(t, wire.ChangeSettings, func(ctx context.Context, who caller, in upkeep.Changes) (settings.Settings, error) {
		return s.Upkeep.Change(ctx, who.Origin, in)
	})
}

func (s Services) userRoutes(t *table) {
	call(t, wire.ListUserDetails, func(ctx context.Context, _ caller, _ wire.None) ([]auth.UserDetails, error) {
		return s.Auth.UserDetails(ctx)
	})
	call(t, wire.SetUser, func(ctx context.Context, who caller, in auth.UserChange) (auth.UserDetails, error) {
		return s.Auth.SetUser(ctx, who.Origin, in)
	})
	call(t, wire.AddUser, func(ctx context.Context, who caller, in auth.NewUser) (account.User, error) {
		return s.Auth.AddUser(ctx, who.Origin, in)
	})
	call(t, wire.SetPassword, func(ctx context.Context, who caller, in wire.NewPassword) (account.User, error) {
		return s.Auth.SetPassword(ctx, who.Origin, in.Name, in.Password)
	})
	call(t, wire.RemoveUser, func(ctx context.Context, who caller, in wire.UserName) (account.User, error) {
		return s.Auth.RemoveUser(ctx, who.Origin, in.Name)
	})
}
