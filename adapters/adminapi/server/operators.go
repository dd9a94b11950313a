package server

import (
	"context"
	"iter"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/upkeep"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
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
	stream(t, wire.ListEvents, func(ctx context.Context, _ caller, in wire.EventFilter) iter.Seq2[audit.Event, error] {
		agent, err := s.auditedAgent(ctx, in.Agent)
		if err != nil {
			return failed[audit.Event](err)
		}
		return s.Upkeep.Events(ctx, audit.Filter{Agent: agent, Actor: in.Actor, Action: in.Action, Since: in.Since, Until: in.Until, Limit: in.Limit})
	})
}

// auditedAgent resolves an id or a name. It first looks for the id in the log, since the agent may
// have been pruned, and another host may have that id as its name.
func (s Services) auditedAgent(ctx context.Context, idOrName string) (identity.AgentID, error) {
	if idOrName == "" {
		return "", nil
	}
	if id, err := identity.ParseAgentID(idOrName); err == nil {
		for _, err := range s.Upkeep.Events(ctx, audit.Filter{Agent: id, Limit: 1}) {
			return id, err
		}
	}
	agent, err := s.Fleet.Resolve(ctx, idOrName)
	return agent.ID, err
}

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
