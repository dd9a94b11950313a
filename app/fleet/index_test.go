package fleet_test

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/hubtest"
)

// largeFleet is too large to be read afresh for each request. Many of its agents share a name.
func largeFleet(t *testing.T) (*hubtest.Hub, *fleet.Index) {
	hub, random := hubtest.Start(t), rand.New(rand.NewPCG(1, 1))
	var stores errgroup.Group
	for i := range 520 {
		start := hub.Now().Add(-time.Duration(random.IntN(60)) * span.Day).Add(time.Hour)
		agent := lineage.Agent{
			ID: identity.DeriveAgentID([]byte(strconv.Itoa(i))), EnrolledAt: start, SeenAt: hub.Now(), CloneSuspected: i%50 == 0,
			Profile: identity.Profile{Name: fmt.Sprint("host-", random.IntN(200)), Segment: "web", Labels: identity.Labels{"rack": strconv.Itoa(i % 11)}},
			Current: lineage.Summary{Serial: pki.NewSerial(1), CA: hub.Pins().CA, Validity: identity.Validity{NotBefore: start, NotAfter: start.Add(47 * span.Day)}},
		}
		stores.Go(func() error { return hub.Store.Commit(t.Context(), lineage.Change{Agent: agent}) })
	}
	rig.OK(t, stores.Wait())
	hub.Settings.HeartbeatInterval = span.Span(time.Hour)
	return hub, fleet.NewIndex(hub.Fleet, hub.Store)
}

func listed(agents iter.Seq2[fleet.Agent, error]) (ids []identity.AgentID) {
	for agent, err := range agents {
		ids = append(ids, rig.Must(agent, err).ID)
	}
	return ids
}

func idsOn(page fleet.Page) (ids []identity.AgentID) {
	for _, agent := range page.Agents {
		ids = append(ids, agent.ID)
	}
	return ids
}

func TestPagesForwardAndBackAreTheSortedList(t *testing.T) {
	t.Parallel()
	_, index := largeFleet(t)
	for _, filter := range []fleet.Filter{
		{Labels: identity.Labels{"rack": "1"}},
		{Sort: fleet.ByName, Search: "HOST-1"},
		{Sort: fleet.ByExpiry, Concern: fleet.Expired},
	} {
		want, request := listed(index.List(t.Context(), filter)), fleet.PageRequest{Filter: filter, Limit: 30}
		var got, before []identity.AgentID
		for {
			page := rig.Must(index.Page(t.Context(), request))
			if page.Total != len(want) || page.Offset != len(got) || (page.Previous == "") != (before == nil) {
				t.Fatalf("%+v: a page at %d of %d, after %d of %d", filter, page.Offset, page.Total, len(got), len(want))
			}
			if request.After = page.Previous; before != nil && !slices.Equal(idsOn(rig.Must(index.Page(t.Context(), request))), before) {
				t.Errorf("%+v: the page before %d is another", filter, page.Offset)
			}
			before = idsOn(page)
			if got, request.After = append(got, before...), page.Next; page.Next == "" {
				break
			}
		}
		if len(want) <= request.Limit || !slices.Equal(got, want) {
			t.Errorf("%+v: the pages have %d agents, and the list %d, or others", filter, len(got), len(want))
		}
	}
	for _, bad := range []fleet.PageRequest{{After: "!"}, {Limit: 501}, {Limit: -1}, {Filter: fleet.Filter{Sort: "size"}}, {Filter: fleet.Filter{Concern: "sad"}}} {
		if _, err := index.Page(t.Context(), bad); fault.CodeOf(err) != fault.Malformed {
			t.Errorf("%+v: %v", bad, err)
		}
	}
}

func TestALargeFleetShowsAChangeAtOnceAndAHeartbeatSoon(t *testing.T) {
	t.Parallel()
	hub, index := largeFleet(t)
	ctx := t.Context()
	before, ids := rig.Must(index.Overview(ctx)), listed(hub.Fleet.List(ctx, fleet.Filter{Status: lineage.StatusActive}))
	charted := 0
	for _, period := range before.Expiry {
		charted += period.Agents
	}
	if before.Agents != 520 || before.Concerns[fleet.Flagged] != 11 || charted != len(ids) || before.Concerns[fleet.Expired] != 520-len(ids) {
		t.Errorf("%d are active and %d charted in %+v", len(ids), charted, before)
	}

	hub.RevokeAgent(ids[0])
	hub.SetAgent(ids[1], lineage.Edit{Binding: lineage.Binding{Name: "renamed"}})
	rig.Must(hub.Store.Prune(ctx, ids[2:3], hub.Now().Add(time.Hour), setup.Operator.Did("agent.prune", hub.Now(), "")))
	if after := rig.Must(index.Overview(ctx)); after.Agents != 518 || after.Revoked != 1 || !after.AsOf.Equal(before.AsOf) {
		t.Errorf("after a revocation and a pruning: %+v", after)
	}
	if found := idsOn(rig.Must(index.Page(ctx, fleet.PageRequest{Filter: fleet.Filter{Search: "renamed"}}))); !slices.Equal(found, ids[1:2]) {
		t.Errorf("the search finds %q", found)
	}

	hub.Settings.ExpiryGrace = span.Span(time.Minute)
	rig.OK(t, hub.Store.Record(ctx, setup.Operator.Did("settings.set", hub.Now(), "expiry_grace")))
	if after := rig.Must(index.Overview(ctx)); before.Concerns[fleet.Stranded] != 0 || after.Concerns[fleet.Stranded] == 0 {
		t.Errorf("after the grace was cut short: %+v", after.Concerns)
	}

	rig.OK(t, hub.Store.Sight(ctx, []ports.LastHeartbeat{{Agent: ids[3], At: hub.Now(), Heartbeat: message.Heartbeat{Version: "v9"}}}))
	running := make(chan struct{})
	go func() { index.Run(ctx); close(running) }()
	t.Cleanup(func() { <-running })
	rig.Eventually(t, "the next reading", func() bool {
		return slices.Contains(rig.Must(index.Overview(ctx)).Versions, fleet.Share{Name: "v9", Agents: 1})
	})
}

func TestAHostPastItsGraceIsStranded(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	id := rig.Must(hub.Ask(enrollment.Peer{}, hubtest.Request(hub.Token(enrollment.TokenRequest{}), "web-01", forge.Key(t)))).AgentID
	for days, want := range map[time.Duration][]fleet.Concern{
		0:   {},
		1:   {fleet.Silent},
		46:  {fleet.Overdue, fleet.Silent},
		226: {fleet.Expired, fleet.Overdue, fleet.Silent},
		228: {fleet.Stranded, fleet.Expired, fleet.Overdue, fleet.Silent},
	} {
		hub.Skew.Store(int64(days * span.Day))
		if got := rig.Must(hub.Fleet.Describe(t.Context(), string(id))).Attention; !slices.Equal(got, want) {
			t.Errorf("after %d days: %q, want %q", days, got, want)
		}
	}
}
