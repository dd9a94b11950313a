package server

import (
	"context"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/domain/account"
)

func (s Services) userRoutes(t *table) {
	call(t, wire.WhoAmI, func(_ context.Context, who caller, _ wire.None) (account.Login, error) {
		return who.Login, nil
	})
	call(t, wire.ListUsers, func(ctx context.Context, _ caller, _ wire.None) ([]account.User, error) {
		return s.Auth.Users(ctx)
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
