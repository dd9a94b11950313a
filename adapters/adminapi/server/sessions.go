package server

import (
	"context"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/domain/access"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/policy"
)

func (s Services) sessionRoutes(t *table) {
	call(t, wire.ShowLoginInfo, func(context.Context, caller, wire.None) (wire.LoginInfo, error) {
		info := wire.LoginInfo{Pins: s.Authority.Pins(), Successions: append([]policy.Succession{}, s.Authority.Successions()...)}
		if provider := s.Auth.Provider(); provider.Issuer != "" {
			info.SSO = &provider
		}
		return info, nil
	})
	call(t, wire.ShowCaller, func(_ context.Context, who caller, _ wire.None) (auth.Caller, error) { return who, nil })
	call(t, wire.StartSession, func(ctx context.Context, who caller, _ wire.None) (auth.StartedSession, error) {
		return s.Auth.StartSession(ctx, who)
	})
	call(t, wire.StartSSOSession, func(ctx context.Context, who caller, in auth.SSORequest) (none auth.StartedSession, err error) {
		if in.Nonce.Host != "" {
			if in.Served, err = s.certificates.chain(in.Nonce.Pin); err != nil {
				return none, err
			}
		}
		return s.Auth.StartSSOSession(ctx, in, who.Origin.Addr)
	})
	call(t, wire.EndSession, func(ctx context.Context, who caller, _ wire.None) (wire.None, error) {
		return wire.None{}, s.Auth.EndSession(ctx, who)
	})
	call(t, wire.SetOwnPassword, func(ctx context.Context, who caller, in auth.OwnPassword) (account.User, error) {
		return s.Auth.SetOwnPassword(ctx, who, in)
	})

	call(t, wire.ShowSSO, func(ctx context.Context, _ caller, _ wire.None) (access.SSO, error) { return s.Auth.SSO(ctx) })
	call(t, wire.SetSSO, func(ctx context.Context, who caller, in access.SSO) (access.SSO, error) {
		return s.Auth.SetSSO(ctx, who.Origin, in)
	})
	call(t, wire.RemoveSSO, func(ctx context.Context, who caller, _ wire.None) (wire.None, error) {
		return wire.None{}, s.Auth.RemoveSSO(ctx, who.Origin)
	})
}
