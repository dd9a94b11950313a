package operators

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"cyphers.example/scout/app/workloads"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestOperatorsAssignFactsAndEditWorkloadRules(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t, "--public-pki-url", "http://pki.example.net")
	prints := func(result programs.Result, texts ...string) {
		t.Helper()
		for _, want := range texts {
			if !strings.Contains(result.OK().Stdout, want) {
				t.Errorf("no %q in:\n%s", want, result.Stdout)
			}
		}
	}
	piped := func(input string, args ...string) programs.Result {
		command := hub.Command(args...)
		command.Stdin = input
		return command.Run(t)
	}
	file := filepath.Join(t.TempDir(), "rules.json")
	apply := func(content string, flags ...string) programs.Result {
		rig.OK(t, os.WriteFile(file, []byte(content), 0o600))
		return hub.Do(append([]string{"workload", "apply", file}, flags...)...)
	}
	first := hub.Enroll("--name", "web-01", "--segment", "web").Status().AgentID
	second := hub.Enroll("--name", "web-02", "--segment", "web").Status().AgentID

	add := []string{"workload", "add", "shop", "--unix-user", "shop"}
	hub.Do(add...).Fails(fault.Usage, "--all-hosts")
	hub.Do("workload", "add", "shop", "--all-hosts", "--user", "shop").Fails(fault.Usage, "your own login", "--unix-user")
	hub.Do(append(add, "--attested", "--segment", "")...).Fails(fault.Usage, "empty")
	hub.Do(append(add, "--all-hosts", "--unix-user", "root")...).Fails(fault.Usage, "two values")
	hub.Do(append(add, "--all-hosts", "--life", "0")...).Fails(fault.Usage, "out of range")
	hub.Do(append(add, "--all-hosts", "--dns", "*.example.net")...).Fails(fault.Usage, "pki.example.net")
	inEnvironment := hub.Command(add...)
	inEnvironment.Env = append(inEnvironment.Env, "SCOUT_HUB_ALL_HOSTS=true", "SCOUT_ALL_HOSTS=true")
	inEnvironment.Run(t).Fails(fault.Usage, "--all-hosts")
	prints(hub.Do(append(add, "--segment", "web", "--dns", "{name}.example.org")...), "Added: shop", "scout-hub backup")
	prints(hub.Do("workload", "show", "shop"), "No host has", "agent set "+first+" --segment web")

	ids := hub.Do("agent", "list", "-q", "--segment", "web").OK().Stdout
	if ids != min(first, second)+"\n"+max(first, second)+"\n" {
		t.Fatalf("agent list -q printed %q", ids)
	}
	prints(piped("\ufeff"+strings.ReplaceAll(ids, "\n", "\r\n"), "agent", "set", "-", "--segment", "web"), first, second)
	hub.Do("agent", "set", "nobody", first, "--label", "tier=1").Fails(fault.Usage, "1 of 2 agents")
	hub.Do("agent", "set", first, second, "--name", "shop-1").Fails(fault.Usage, "the same name")
	piped(ids, "agent", "set", "-", "--name", "shop-1").Fails(fault.Usage, "the same name")
	hub.Do("agent", "set", first, "--name", "shop-1").OK()
	prints(hub.Do("agent", "show", first), "name shop-1, segment web, tier=1")
	prints(hub.Do("workload", "show", "shop"), "shop-1.example.org", "name web-02 is only reported")
	hub.Do("workload", "add", "one", "--agent", "web-02", "--any-caller").Fails(fault.Usage, "only reported", second)
	prints(hub.Do("workload", "add", "one", "--agent", "shop-1", "--any-caller", "--dry-run"), first)
	prints(hub.Do("workload", "add", "one", "--agent", second, "--any-caller"), "1 gained")
	prints(hub.Do("workload", "list"), "agent "+second, "user shop")

	exported := hub.Do("workload", "export").OK().Stdout
	prints(hub.Do("workload", "remove", "shop", "--dry-run"), "Would remove: shop", "loses", first)
	windows := strings.ReplaceAll(exported, "\n", "\r\n")
	for _, saved := range []string{"\ufeff" + windows, rig.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows))} {
		prints(apply(saved), "that way already")
	}
	for content, cause := range map[string]string{
		"": "empty", "{}": "no list", exported + exported: "more follows", "{\n\"rules\": [,]}": "line 2",
		strings.Replace(exported, `"segment"`, `"segmnet"`, 1): "segmnet",
		strings.Replace(exported, `"web"`, `""`, 1):            "no value",
	} {
		apply(content).Fails(fault.Usage, cause)
	}
	if now := hub.Do("workload", "export").Stdout; now != exported {
		t.Errorf("the rules changed to %s", now)
	}

	var many workload.Rules
	for i := range workload.MaxRules {
		name := fmt.Sprint("service-", i)
		many.Rules = append(many.Rules, workload.Rule{
			Name: workload.Name(name), Hosts: workload.Hosts{Labels: identity.Labels{"role": name}},
			Callers: workload.Callers{User: name}, DNS: []workload.Template{workload.Template("{name}." + name + ".example.org")},
		})
	}
	outcome := programs.JSON[workloads.Outcome](apply(string(rig.Must(json.Marshal(many))), "--json", "--revoke"))
	if len(outcome.Added) != workload.MaxRules || outcome.Lost != 2 {
		t.Errorf("%d added, and %d lost", len(outcome.Added), outcome.Lost)
	}
	hub.Do(append(add, "--all-hosts")...).Fails(fault.Usage, "the limit is 10000")
	prints(piped(exported, "workload", "apply", "-"), "Added: one, shop", "Removed: 10000 workloads")

	if revoked := programs.JSON[[]programs.Agent](piped(ids, "agent", "revoke", "-", "--json")); len(revoked) != 2 || len(hub.Agents("--status", "revoked")) != 2 {
		t.Errorf("revoked %+v", revoked)
	}

	absent := string(identity.DeriveAgentID(nil))
	hub.Enroll("--name", absent)
	hub.Do("agent", "set", absent, "--label", "role=db").Fails(fault.Usage, "reports it as its name")
}
