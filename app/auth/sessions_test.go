package auth

import (
	"context"
	"errors"
	"testing"
	"time"

	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/app/gate"
	"cyphers.example/scout/domain/access"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

func TestSessionsLimitsAndSingleSignOnWaitForEveryHub(t *testing.T) {
	store, ctx := newStore(t), t.Context()
	s := open(t, store)
	s.config.Hubs = &cluster.Hubs{Store: store, Now: time.Now, Self: func() ports.Node { return ports.Node{ID: "self", FeatureLevel: cluster.Level} }}
	rig.OK(t, store.Announce(ctx, ports.Node{ID: "older", SeenAt: time.Now(), FeatureLevel: feature.Level - 1}))
	rig.Must(s.AddUser(ctx, node, NewUser{Name: "ci", Role: "enroller", Password: "right"}))
	limits := access.Limits{MaxUses: 1}

	_, session := s.StartSession(ctx, rig.Must(s.ByPassword(ctx, "ci", "right", here)))
	_, added := s.AddUser(ctx, node, NewUser{Name: "cd", Role: "enroller", Password: "right", Limits: &limits})
	_, limited := s.SetUser(ctx, node, UserChange{Name: "ci", Limits: limits})
	_, sso := s.SetSSO(ctx, node, access.SSO{
		Provider: access.Provider{Issuer: "https://id.example", ClientID: "scout"}, Roles: []access.GroupRole{{Role: account.Admin, Group: "pki"}},
	})
	for i, err := range []error{session, added, limited, sso} {
		if fault.CodeOf(err) != fault.Conflict {
			t.Errorf("change %d beside an older Hub: %v", i, err)
		}
	}
}

func TestAPasswordThatWasJustResetCannotSetTheNext(t *testing.T) {
	s, ctx := open(t, newStore(t)), t.Context()
	rig.Must(s.AddUser(ctx, node, NewUser{Name: "alice", Password: "stolen"}))
	thief := rig.Must(s.Login(ctx, "alice", "stolen", stranger))
	rig.Must(s.SetPassword(ctx, node, "alice", "reset"))
	if _, err := s.setPassword(ctx, node, "alice", "the thief's", thief.ID()); !errors.Is(err, ErrLoginEnded) {
		t.Error(err)
	}
}

func TestStrangersWaitTheirTurnAtTheDatabase(t *testing.T) {
	s := open(t, newStore(t))
	s.lookups = gate.New(gate.Capacity{})
	_, bySession := s.BySession(context.Background(), "made up", stranger)
	_, bySSO := s.StartSSOSession(context.Background(), SSORequest{}, stranger)
	if !errors.Is(bySession, errBusy) || !errors.Is(bySSO, errBusy) {
		t.Error(bySession, bySSO)
	}
}
