package workloads_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/app/workloads"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
)

var admin = setup.Operator

func rule(name string, hosts workload.Hosts, dns ...workload.Template) workload.Rule {
	return workload.Rule{Name: workload.Name(name), Hosts: hosts, Callers: workload.Callers{Any: true}, DNS: dns}
}

func ask(hub *hubtest.Hub, from enrollment.Peer, token lineage.Token, reported identity.Profile) hubtest.Credential {
	request := hubtest.Request(token, reported.Name, rig.Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)))
	request.Hostname, request.Segment, request.Labels, request.Location = "host", reported.Segment, reported.Labels, reported.Location
	return rig.Must(hub.Ask(from, request))
}

func enroll(hub *hubtest.Hub, bound lineage.Binding, reported identity.Profile) hubtest.Credential {
	return ask(hub, enrollment.Peer{}, hub.Token(enrollment.TokenRequest{Binding: bound}), reported)
}

func add(t *testing.T, rules *workloads.Rules, rule workload.Rule) error {
	_, err := rules.Add(t.Context(), admin, workloads.AddRequest{Rule: rule})
	return err
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if fault.KindOf(err) != fault.Usage || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want a refusal with %q", err, want)
	}
}

func audited(t *testing.T, hub *hubtest.Hub, action audit.Action) (details []string) {
	rig.OK(t, hub.Enrollment.Refusals.Flush(t.Context()))
	for event, err := range hub.Store.Events(t.Context(), audit.Filter{Action: action}) {
		details = append(details, rig.Must(event, err).Detail)
	}
	return details
}

var everywhere = workload.Hosts{All: true}

func TestOnlyAssignedFactsGiveAnIdentityAndShowSaysWhy(t *testing.T) {
	t.Parallel()
	hub, role := hubtest.Start(t), identity.Labels{"role": "db"}
	claims := identity.Profile{Name: "db-01", Segment: "web", Labels: role}
	hub.AddWorkload(rule("db", workload.Hosts{Segment: "web", Labels: role}, "{name}.example.org"))
	whole := lineage.Binding{Name: "db-01", Segment: "web", Labels: role}
	genuine := enroll(hub, whole, claims).AgentID
	hub.RevokeAgent(enroll(hub, whole, claims).AgentID)
	enroll(hub, lineage.Binding{}, identity.Profile{Name: "unrelated"})
	near := map[identity.AgentID]string{
		enroll(hub, lineage.Binding{Name: "a", Labels: role}, claims).AgentID:                             "segment web is only reported: `scout-hub agent set ID --segment web`",
		enroll(hub, lineage.Binding{Name: "a", Segment: "web"}, claims).AgentID:                           "label role=db is only reported",
		enroll(hub, lineage.Binding{Segment: "web", Labels: role}, claims).AgentID:                        "name db-01 is only reported",
		enroll(hub, lineage.Binding{Segment: "web", Labels: role}, identity.Profile{Name: "a;b"}).AgentID: `--name a\;b`,
		enroll(hub, lineage.Binding{Name: "x.other.org", Segment: "web", Labels: role}, claims).AgentID:   "does not fit",
	}
	details := rig.Must(hub.WorkloadRules.Show(t.Context(), "db"))
	if len(details.Hosts) != 1 || details.Hosts[0].Agent != genuine || details.Hosts[0].DNS[0] != "db-01.example.org" || len(details.NearMatches) != len(near) {
		t.Fatalf("%+v", details)
	}
	for _, host := range details.NearMatches {
		if want := strings.Replace(near[host.Agent], "ID", string(host.Agent), 1); want == "" || !strings.Contains(host.Reason, want) {
			t.Errorf("got %q, want %q", host.Reason, want)
		}
		if got := hub.WorkloadRules.For(hub.Agent(host.Agent)); got != nil {
			t.Errorf("%s gets %v", host.Reason, got)
		}
		if hub.SetAgent(host.Agent, lineage.Edit{Binding: whole}); len(hub.WorkloadRules.For(hub.Agent(host.Agent))) != 1 {
			t.Errorf("%s, and assigning did not help", host.Reason)
		}
	}
}

func TestARefusedEditOrADryRunChangesNothingAndMakesNoKey(t *testing.T) {
	t.Parallel()
	hub, ctx := hubtest.Start(t), t.Context()
	host := enroll(hub, lineage.Binding{Segment: "web"}, identity.Profile{Name: "a"}).AgentID
	apply := func(options workloads.EditOptions, rules ...workload.Rule) (workloads.Outcome, error) {
		return hub.WorkloadRules.Apply(ctx, admin, workloads.ApplyRequest{Rules: workload.Rules{Rules: rules}, EditOptions: options})
	}
	numbered := func(count int, hosts workload.Hosts) (rules []workload.Rule) {
		for i := range count {
			rules = append(rules, rule(fmt.Sprint("w", i), hosts))
		}
		return rules
	}
	for want, rules := range map[string][]workload.Rule{
		"a name of the Hub":          {rule("a", everywhere), rule("b", everywhere, hubtest.HostName)},
		"two workloads are named":    {rule("a", everywhere), rule("a", everywhere)},
		"no list":                    nil,
		"every host would have 65":   numbered(65, everywhere),
		string(host):                 numbered(65, workload.Hosts{Segment: "web"}),
		"there would be 10001 workl": numbered(workload.MaxRules+1, workload.Hosts{Segment: "db"}),
	} {
		_, err := apply(workloads.EditOptions{}, rules...)
		refused(t, err, want)
	}
	if outcome := rig.Must(apply(workloads.EditOptions{DryRun: true}, numbered(64, everywhere)...)); outcome.Gained != 64 || outcome.Gains[0].Agent != host {
		t.Errorf("%+v", outcome)
	}
	older := ports.Node{ID: "older", SeenAt: hub.Now(), FeatureLevel: 2}
	rig.OK(t, hub.Store.Announce(ctx, older))
	refused(t, add(t, hub.WorkloadRules, rule("a", everywhere)), "feature level 3")
	if rules := rig.Must(hub.WorkloadRules.Export(ctx)); rules.Version != 0 || hub.BundleVersion() != 0 || audited(t, hub, "workload.add") != nil {
		t.Fatalf("the rules are %+v, and the bundle's version is %d", rules, hub.BundleVersion())
	}
	rig.OK(t, hub.Store.Leave(ctx, older.ID))
	rig.Must(apply(workloads.EditOptions{}, append(numbered(64, everywhere), rule("db", workload.Hosts{Labels: identity.Labels{"role": "db"}}))...))
	if hub.BundleVersion() == 0 || len(audited(t, hub, "workload.add")) != 65 {
		t.Error("the first rules made no keys, or were not audited")
	}
	refused(t, hub.Assignments.Set(ctx, admin, host, lineage.Edit{Binding: lineage.Binding{Labels: identity.Labels{"role": "db"}}}), "65 identities")
}

func TestEveryHubsNamesAreReserved(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	host := enroll(hub, lineage.Binding{Name: "second"}, identity.Profile{Name: "a"}).AgentID
	hub.AddWorkload(rule("web", everywhere, "{name}.example.org"))
	if len(hub.WorkloadRules.For(hub.Agent(host))) != 1 {
		t.Fatal("the host has no identity to lose")
	}
	second := rig.Must(workloads.OpenRules(t.Context(), workloads.RulesConfig{
		Store: hub.Store, TrustDomain: hub.TrustDomain(), Now: hub.Now, DeploymentNames: hub.DeploymentHosts(),
		OwnNames: []string{"Second.example.org", "tls://nats.example.net.:4222", ""},
	}))
	refused(t, add(t, hub.WorkloadRules, rule("a", everywhere, "*.example.net")), "nats.example.net")
	refused(t, add(t, second, rule("a", everywhere, hubtest.HostName)), hubtest.HostName)
	if got := hub.WorkloadRules.For(hub.Agent(host)); got != nil {
		t.Errorf("the host gets %v", got)
	}
}

func TestEveryHubLearnsOfEachEditAndAssignment(t *testing.T) {
	t.Parallel()
	hub, ctx := hubtest.Start(t), t.Context()
	peer := hub.Peer("second")
	rig.OK(t, peer.Restart())
	var told []string
	var failure error
	peer.WorkloadRules.OnEdit(func(_ context.Context, edit workloads.Edit) error {
		told = append(told, fmt.Sprint(len(edit.Rules.Rules), edit.Revoke))
		return failure
	})
	peer.Assignments.OnChange(func(_ context.Context, agents []lineage.Agent) error {
		told = append(told, fmt.Sprintf("%d %s", len(agents), agents[0].Bound.Name))
		return failure
	})
	expect := func(want ...string) {
		t.Helper()
		if err := errors.Join(peer.WorkloadRules.Refresh(ctx), peer.Assignments.Refresh(ctx)); !errors.Is(err, failure) || !slices.Equal(told, want) {
			t.Errorf("told %q, want %q: %v", told, want, err)
		}
		told = nil
	}
	host := enroll(hub, lineage.Binding{}, identity.Profile{Name: "a"}).AgentID
	expect()

	var adding sync.WaitGroup
	hub.AddWorkload(rule("a", everywhere))
	for i, rules := range []*workloads.Rules{hub.WorkloadRules, hub.WorkloadRules, hub.WorkloadRules} {
		adding.Go(func() { rig.Check(add(t, rules, rule(fmt.Sprint("w", i), everywhere))) })
	}
	adding.Wait()
	expect("4 []")
	rig.OK(t, add(t, hub.WorkloadRules, rule("a", everywhere)))
	refused(t, add(t, hub.WorkloadRules, rule("a", everywhere, "a.org")), "exists")
	expect()

	hub.Skew.Store(int64(-time.Hour)) // versions rise all the same
	rig.Must(hub.WorkloadRules.Remove(ctx, admin, workloads.RemoveRequest{Name: "a", EditOptions: workloads.EditOptions{Revoke: true}}))
	rig.Must(hub.WorkloadRules.Remove(ctx, admin, workloads.RemoveRequest{Name: "w0"}))
	hub.SetAgent(host, lineage.Edit{Binding: lineage.Binding{Name: "given"}})
	failure = errors.New("not yet")
	expect("2 [a]", "1 given")
	failure = nil
	expect("2 [a]", "1 given")
	hub.AddWorkload(rule("b", everywhere))
	expect("3 []")
}

func TestARotationUndoesNoAssignmentAndNoAssignmentBlocksOne(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	reported := identity.Profile{Name: "own", Segment: "web", Location: "here", Labels: identity.Labels{"role": "own"}}
	for i := range identity.MaxLabels - 1 {
		reported.Labels[fmt.Sprint("k", i)] = "v"
	}
	host := enroll(hub, lineage.Binding{}, reported)
	id := host.AgentID
	refused(t, hub.Assignments.Set(t.Context(), admin, id, lineage.Edit{Binding: lineage.Binding{Name: "x", Segment: "db"}}), "SPIFFE ID")
	refused(t, hub.Assignments.Set(t.Context(), admin, id, lineage.Edit{}), "nothing to set")
	if version := hub.Agent(id).AssignmentsVersion(); version != 0 {
		t.Fatalf("version %d, with nothing assigned", version)
	}
	hub.SetAgent(id, lineage.Edit{Binding: lineage.Binding{Name: "given", Labels: identity.Labels{"role": "db", "z": "1", "gone": "1"}}, Location: "there"})
	hub.SetAgent(id, lineage.Edit{Unlabel: []string{"gone"}})
	before := hub.Agent(id).AssignmentsVersion()

	ask(hub, enrollment.Peer{Certificate: host.Cert}, host.ReEnrollmentToken, reported)
	agent := hub.Agent(id)
	if got := fmt.Sprint(agent.Bound, agent.Name, agent.Location, agent.Labels["role"], agent.Labels["z"]); got != "{given  map[role:db z:1]}giventheredb1" || agent.AssignmentsVersion() != before {
		t.Errorf("after a rotation: %s", got)
	}
	if events := audited(t, hub, "agent.set"); len(events) != 2 || events[1] != `no label "gone"` {
		t.Errorf("audited %q", events)
	}
	hub.RevokeAgent(id)
	refused(t, hub.Assignments.Set(t.Context(), admin, id, lineage.Edit{Location: "x"}), "revoked")
}
