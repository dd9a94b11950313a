package workload_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"golang.org/x/sys/unix"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
)

var site = workload.Deployment{TrustDomain: spiffeid.RequireTrustDomainFromString("example.org"), HubNames: []string{"hub.example.org", "hub"}}

func ruleWith(edit func(*workload.Rule)) *workload.Rule {
	rule := workload.Rule{Name: "shop", Hosts: workload.Hosts{All: true}, Callers: workload.Callers{Any: true}}.WithDefaults()
	edit(&rule)
	return &rule
}

func TestATemplateTakesOnlyAValueThatFitsOneLabelOrSegment(t *testing.T) {
	for _, c := range []struct{ path, dns, name, want string }{
		{"/w/{name}", "{name}.example.org", "Web-01", "spiffe://example.org/w/Web-01 [web-01.example.org]"},
		{"/{segment}/{id}/{label.role}", "{short_name}.{label.role}.org", "x.other.org", "spiffe://example.org/web/a1/db [x.db.org]"},
		{"/w/{name}", "*.{name}.example.org", "hub", "spiffe://example.org/w/hub [*.hub.example.org]"},
		{"/w/{name}", "a.org", "x.other.org", "spiffe://example.org/w/x.other.org [a.org]"},
		{"/w", "{name}.example.org", "*", "does not fit"},
		{"/w", "{name}.example.org", "x.other.org", "does not fit"},
		{"/w", "{name}", "x.other.org", "does not fit"},
		{"/w", "{short_name}.a.org", "*.example.org", "does not fit"},
		{"/w", "{name}.a.org", "a\n", "does not fit"},
		{"/w", "{name}.a.org", "\u212aey", "does not fit"},
		{"/w", "{name}.a.org", "{id}", "does not fit"},
		{"/w", "{name}.a.org", strings.Repeat("a", 64), "does not fit"},
		{"/w", "a{name}.a.org", strings.Repeat("a", 63), "not a DNS name"},
		{"/w", "10.0.0.{name}", "1", "not a DNS name"},
		{"/w/{name}", "a.org", "a/../b", "does not fit"},
		{"/w/{name}", "a.org", "a/b", "does not fit"},
		{"/w/{name}", "a.org", "..", "does not fit"},
		{"/w/{name}", "a.org", "%2e", "does not fit"},
		{"/{name}", "a.org", "hub", "reserved"},
		{"/{name}/web/a2", "a.org", "Agent", "reserved"},
		{"/w", "{name}.example.org", "HUB", "a name of the Hub"},
		{"/w", "{name}", "hub", "a name of the Hub"},
		{"/w", "*.{name}.org", "example", "a name of the Hub"},
		{"/w/{name}", "a.org", "", "{name} has no assigned value"},
		{"/w", "{label.site}.org", "a", "{label.site} has no assigned value"},
	} {
		rule := ruleWith(func(r *workload.Rule) {
			r.Path, r.DNS = workload.Template(c.path), []workload.Template{workload.Template(c.dns)}
		})
		id, err := rule.For(workload.Facts{ID: "a1", Name: c.name, Segment: "web", Labels: identity.Labels{"role": "db"}}, site)
		got := fmt.Sprint(id.ID, " ", id.DNS)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s and %s for %q: got %s, want %s", c.path, c.dns, c.name, got, c.want)
		}
	}
}

func TestEveryConditionOnHostsMustHold(t *testing.T) {
	hosts := workload.Hosts{Segment: "web", Labels: identity.Labels{"role": "db", "empty": ""}, Agent: "a1", Attested: true}
	rules := rig.Must(workload.NewRules([]workload.Rule{*ruleWith(func(r *workload.Rule) { r.Hosts = hosts })}))
	for name, spoil := range map[string]func(*workload.Facts){
		"nothing":       func(*workload.Facts) {},
		"no segment":    func(f *workload.Facts) { f.Segment = "" },
		"other segment": func(f *workload.Facts) { f.Segment = "Web" },
		"other agent":   func(f *workload.Facts) { f.ID, f.Name = "a2", "a1" },
		"not attested":  func(f *workload.Facts) { f.Attested = false },
		"other label":   func(f *workload.Facts) { f.Labels["role"] = "web" },
		"no label":      func(f *workload.Facts) { delete(f.Labels, "empty") },
	} {
		host := workload.Facts{ID: "a1", Segment: "web", Labels: identity.Labels{"role": "db", "empty": "", "more": "x"}, Attested: true}
		if spoil(&host); (len(rules.For(host, site)) == 1) != (name == "nothing") {
			t.Errorf("with %s wrong: %v", name, rules.For(host, site))
		}
	}
	if (workload.Hosts{}).Match(workload.Facts{ID: "a1"}) {
		t.Error("a rule that picks nothing picked a host")
	}
}

func TestABadRuleIsRefusedWithItsCause(t *testing.T) {
	type R = workload.Rule
	path := func(p workload.Template) func(*R) { return func(r *R) { r.Path = p } }
	dns := func(names ...workload.Template) func(*R) { return func(r *R) { r.DNS = names } }
	life := func(d time.Duration) func(*R) { return func(r *R) { r.Life = span.Span(d) } }
	for i, c := range []struct {
		edit func(*R)
		want string
	}{
		{path("/hubs/agent/{label.a b}"), ""},
		{dns("*.shop.example.org", "{name}.example.org", "Shop"), ""},
		{life(workload.MinLife), ""},
		{life(workload.MaxLife), ""},
		{func(r *R) { r.Callers = workload.Callers{User: `AD\some one`, Group: "0", Unit: "a@b.service"} }, ""},
		{func(r *R) { r.Name = "" }, "not a workload's name"},
		{func(r *R) { r.Name = "a/b" }, "not a workload's name"},
		{func(r *R) { r.Name = ".." }, "not a workload's name"},
		{func(r *R) { r.Name = workload.Name(strings.Repeat("a", 64)) }, "not a workload's name"},
		{func(r *R) { r.Hosts.All = false }, "some hosts or all"},
		{func(r *R) { r.Hosts.Segment = "web" }, "some hosts or all"},
		{func(r *R) { r.Hosts = workload.Hosts{Segment: "a b"} }, "not a segment"},
		{func(r *R) { r.Hosts = workload.Hosts{Agent: "a.b"} }, "not an agent id"},
		{func(r *R) { r.Callers.Any = false }, "some callers or any"},
		{func(r *R) { r.Callers.User = "shop" }, "some callers or any"},
		{func(r *R) { r.Callers = workload.Callers{User: "shop:shop"} }, "not a user"},
		{func(r *R) { r.Callers = workload.Callers{Unit: "a b"} }, "not a systemd unit"},
		{func(r *R) { r.Callers = workload.Callers{Unit: "nginx"} }, "not a systemd unit"},
		{func(r *R) { r.Callers = workload.Callers{Unit: "getty@.service"} }, "not a systemd unit"},
		{func(r *R) { r.Name = "Hub.example.org" }, "a name of the Hub"},
		{func(r *R) { r.Name, r.DNS = "hub", []workload.Template{"a.org"} }, ""},
		{func(r *R) { r.KeyType = "rsa" }, "not a key type"},
		{life(workload.MinLife - 1), "out of range"},
		{life(workload.MaxLife + 1), "out of range"},
		{path("/hub"), "reserved"},
		{path("/AGENT/{segment}/{id}"), "reserved"},
		{path("shop"), "not a SPIFFE path"},
		{path("/a/../hub"), "not a SPIFFE path"},
		{path("/a/"), "not a SPIFFE path"},
		{path("/a/{name"), "not a SPIFFE path"},
		{path("/" + workload.Template(strings.Repeat("a", 2048))), "2048 bytes"},
		{path("/{hostname}"), "not a placeholder"},
		{path("/{label.}"), "not a placeholder"},
		{dns("a.org", "HUB.example.org"), "a name of the Hub"},
		{dns("*.example.org"), "a name of the Hub"},
		{dns("*"), "not a DNS name"},
		{dns("a.*.org"), "not a DNS name"},
		{dns("*{name}.org"), "not a DNS name"},
		{dns("hub.example.org."), "not a DNS name"},
		{dns("\u212a.org"), "not a DNS name"},
		{dns("192.0.2.1"), "not a DNS name"},
		{dns(slices.Repeat([]workload.Template{"a.org"}, 51)...), "the limit is 50"},
	} {
		err := ruleWith(c.edit).Check(site)
		if c.want == "" && err != nil || c.want != "" && (fault.KindOf(err) != fault.Usage || !strings.Contains(err.Error(), c.want) || fault.HintOf(err) == "") {
			t.Errorf("case %d: got %v, want %q and a hint", i, err, c.want)
		}
	}
}

// manyRules picks hosts in every way. manyRulesHost matches one rule in 500, and a few more.
func manyRules(count int) workload.Rules {
	rules := make([]workload.Rule, count)
	for i := range rules {
		n := fmt.Sprint(i % 500 / 4)
		rules[i] = workload.Rule{Name: workload.Name(fmt.Sprint("w", i)), DNS: []workload.Template{"{name}.example.org"}, Hosts: []workload.Hosts{
			{Labels: identity.Labels{"role": n, "site": "x"}}, {Segment: identity.Segment(n)}, {Agent: identity.AgentID(n)}, {Attested: true},
		}[i%4]}
	}
	return rig.Must(workload.NewRules(rules))
}

var manyRulesHost = workload.Facts{ID: "3", Name: "web", Segment: "2", Labels: identity.Labels{"role": "1", "site": "x"}}

func TestTheIndexFindsWhatTryingEveryRuleFinds(t *testing.T) {
	rules, attested := manyRules(1000), manyRulesHost
	attested.Attested = true
	for want, host := range map[int]workload.Facts{6: manyRulesHost, 256: attested, 0: {ID: "x", Name: "web"}} {
		all := rules.Index().All(host, site)
		if len(all) != want || !slices.EqualFunc(all[:min(want, workload.MaxIdentities)], rules.For(host, site), workload.Identity.Equal) {
			t.Errorf("the index finds %d and the rules %d, want %d", len(all), len(rules.For(host, site)), want)
		}
	}
}

// BenchmarkMatching takes turns between one set of 10,000 rules and ten sets of 1,000, which fill the processor's
// caches alike. It counts the thread's CPU time.
func BenchmarkMatching(b *testing.B) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	used := func() time.Duration {
		var t unix.Timespec
		rig.Check(unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t))
		return time.Duration(t.Nano())
	}
	turn := func(sets ...workload.Rules) time.Duration {
		began := used()
		for _, rules := range sets {
			rules.For(manyRulesHost, site)
		}
		return used() - began
	}
	many, few := manyRules(10_000), make([]workload.Rules, 10)
	for i := range few {
		few[i] = manyRules(1000)
	}
	var small, large time.Duration
	for b.Loop() {
		small += turn(few...)
		large += turn(many)
	}
	ratio := float64(large) / float64(small)
	b.ReportMetric(float64(large)/float64(b.N), "ns/op")
	b.ReportMetric(ratio, "x-linear")
	// Quadratic growth would make it 10. The margin is for noise.
	if ratio > 1.25 {
		b.Errorf("a rule costs %.2f times as much among 10,000 as among 1,000", ratio)
	}
}
