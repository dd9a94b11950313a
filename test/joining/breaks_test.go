package joining

import (
	"context"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
	"cyphers.example/scout/test/rig/issuer"
	"cyphers.example/scout/test/rig/programs"
)

// The retention clock does not go back, so it cannot tell that the agent was seen by a clock that was behind.
func TestNoAgentIsForgottenWhenAClockThatWasBehindIsSetRight(t *testing.T) {
	t.Parallel()
	s, ctx := newSite(t), t.Context()
	rule := s.rule("cloud")
	rule.ForgetAfter = span.Span(10 * time.Minute)
	s.AddJoinRule(rule)
	retention := rig.Must(s.Store.RetentionClock(ctx, s.Now()))
	s.pass(-30 * time.Minute)
	live, gone := s.joined("cloud", "1"), s.joined("cloud", "2")
	s.run(time.Minute)
	s.pass(30 * time.Minute)

	rig.OK(t, s.Joining.Forget(ctx))
	s.run(9 * time.Minute)
	rig.OK(t, s.Store.AdvanceRetentionClock(ctx, retention, s.Now()))
	rig.OK(t, s.Joining.Forget(ctx))
	rig.OK(t, s.present(live))
	s.run(2 * time.Minute)
	rig.OK(t, s.Joining.Forget(ctx))
	if s.Agent(live.AgentID).Pruned || !s.Agent(gone.AgentID).Pruned {
		t.Errorf("these are left: %+v", s.agents())
	}
}

func TestTheHubsTimersForgetAndAllowARejoin(t *testing.T) {
	t.Parallel()
	provider := issuer.Start(t) // a bubble can hold no socket, so the rules have its keys
	synctest.Test(t, func(t *testing.T) {
		s := newSiteWith(t, provider, nil)
		forgetting, rejoining := s.rule("forgetting"), s.rule("rejoining")
		forgetting.ForgetAfter, rejoining.OIDC.RejoinAfter = join.MinUnseen, join.MinUnseen
		for _, rule := range []join.Rule{forgetting, rejoining} {
			rule.OIDC.JWKS = s.issuer.JWKS()
			s.AddJoinRule(rule)
		}
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { s.Joining.Run(ctx) })
		defer running.Wait()
		defer stop()
		forgotten, taken := s.joined("forgetting", "1"), s.joined("rejoining", "2")

		time.Sleep(join.MinUnseen.Duration() - time.Second)
		s.refuses("a second key", "forgetting", "1")
		s.refuses("has not been unseen", "rejoining", "2")
		time.Sleep(2 * time.Minute)
		if !s.Agent(forgotten.AgentID).Pruned || s.joined("rejoining", "2").AgentID != taken.AgentID {
			t.Errorf("the agents are %+v", s.agents())
		}
	})
}

func TestTheBuiltHubRecordsThatItRuns(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	hub.Do("join", "add", "metal", "--tpm", "--forget-after", "1h").OK()
	hub.Stop()
	hub.Serve()
	store := rig.Must(sqlstore.Open(t.Context(), filepath.Join(hub.Dir, "hub.db")))
	defer store.Close()
	rig.Eventually(t, "the record", func() bool {
		now := time.Now()
		return rig.Must(store.RunningSince(t.Context(), now, time.Minute)).Before(now)
	})
}

// racedStore runs meanwhile once, after the next read of an instance's agents.
type racedStore struct {
	*hubtest.Store
	meanwhile func()
}

func (r *racedStore) Holders(ctx context.Context, instance lineage.Instance) ([]lineage.Agent, error) {
	holders, err := r.Store.Holders(ctx, instance)
	meanwhile := r.meanwhile
	r.meanwhile = func() {}
	meanwhile()
	return holders, err
}

func TestAnAdoptionThatRacesASecondKeyIsFlagged(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s *site) {
		restore := s.backUp()
		lost := s.joined("cloud", "1")
		restore()
		var second string
		s.Enrollment.Store = &racedStore{s.Store, func() { second = string(s.joined("cloud", "1").AgentID) }}
		rig.OK(t, s.present(lost))
		if !slices.Contains(s.Agent(lost.AgentID).Flags(), lineage.SharedInstance) || s.audited("agent.flag", second) != 1 {
			t.Errorf("nothing tells of the agent %s", second)
		}
	})
}
