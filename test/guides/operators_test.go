package guides_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/openid"
	"cyphers.example/scout/test/rig/programs"
)

func TestOperators(t *testing.T) {
	t.Parallel()
	page, hub := manual.Open(t, "docs/operators.md"), programs.StartHub(t)
	id, local := hub.Enroll("--name", "web-01").Status().AgentID, reader(t, hub, nil)
	local.Replace["sudo "] = "" // the test owns the directory
	page.Run(typing(local, "alice's own", "alice's own"), "On the Hub's host")

	pin := hub.Pin()
	afar := manual.Shell{T: t, Dir: local.Dir, Env: programs.NewLaptop(t).Env, Replace: map[string]string{
		"hub.example.org:7444": hub.AdminAddr, "hub.example.org": hub.AdminAddr, "sha256:…": pin,
	}}
	wantText(t, page.Run(typing(afar, "alice's own"), "From a laptop").Stdout, id, "Logged out")

	write(t, local.Dir, "ci.password", "the first\n")
	wantText(t, page.Run(typing(local, "the second", "the second"), "Users and roles").Stdout, "alice")
	wantText(t, hub.Do("audit", "--actor", "@node").OK().Stdout, "user.add", "user.set", "user.passwd", "user.remove")
	hub.Do("user", "add", "ci", "--password", "the first").OK()
	page.Run(local, "Limiting an enroller")
	wantText(t, page.Run(afar, "Which Hub a command reaches").Stdout, "scout enroll")

	berlin := hub.Connect("--name", "berlin-01").Status().AgentID
	rig.Eventually(t, "a heartbeat", func() bool { return len(hub.Agents("--key-store", "file")) > 0 })
	wantText(t, page.Run(local, "Finding hosts").Stdout, berlin)

	page.Run(local, "Settings")
	settings := programs.JSON[map[string]string](hub.Do("settings", "show", "--json"))
	if settings["cert_lifetime"] != "30d" || settings["token_ttl"] != "15m" || settings["audit_retention"] != "730d" {
		t.Errorf("the settings are %v", settings)
	}

	alices := programs.JSON[programs.Invitation](programs.Command{Env: []string{"SCOUT_HUB_PASSWORD=alice's own"}, Args: []string{
		"scout-hub", "token", "create", "--json", "--user", "alice", "--admin-url", "https://" + hub.AdminAddr, "--ca-fingerprint", pin,
	}}.Run(t))
	local.Replace["2027-01-31"] = time.Now().UTC().Format(time.DateOnly)
	page = manual.Open(t, "docs/audit.md")
	shown := page.Run(local, "The audit log").Stdout
	wantText(t, shown, "settings.set", `"agent.enroll"`)
	if count := strings.Count(shown, alices.ID); count != 2 {
		t.Errorf("alice's token shows %d times, want in the first list and the last:\n%s", count, shown)
	}
	page.Start(local, "Following it", 1)
	later := hub.Invite().ID
	rig.Eventually(t, "a new event in the file", func() bool {
		followed, _ := os.ReadFile(filepath.Join(local.Dir, "events.jsonl"))
		return strings.Contains(string(followed), later)
	})
}

func TestSingleSignOn(t *testing.T) {
	t.Parallel()
	page, provider, hub := manual.Open(t, "docs/sso.md"), openid.Start(t), programs.NewHub(t)
	hub.Env = provider.Env
	hub.Init().Serve()
	provider.Expect(openid.Person{Subject: "1", Groups: []string{"web-team"}})
	local := reader(t, hub, nil)
	local.Replace["https://id.example.org"] = provider.URL
	page.Step(local, "Setting it up", 1).OK()
	laptop := manual.Shell{T: t, Env: append(programs.NewLaptop(t).Env, provider.Env...), Replace: map[string]string{"hub.example.org": hub.AdminAddr, "sha256:…": hub.Pin()}}
	wantText(t, page.Step(laptop, "Setting it up", 2).OK().Stdout, "with the role enroller")
}

func TestTheAdminAPI(t *testing.T) {
	t.Parallel()
	rig.Need(t, "curl")
	page, hub := manual.Open(t, "docs/admin-api.md"), programs.StartHub(t)
	web, other := hub.Enroll("--label", "role=web"), hub.Enroll("--label", "role=db")
	shell := manual.Shell{T: t, Dir: t.TempDir(), Replace: map[string]string{"hub.example.org:7444": hub.AdminAddr}}
	hub.Do("user", "add", "alice", "--role", "admin", "--password-file", write(t, shell.Dir, "password", "her-own")).OK()
	write(t, shell.Dir, "hub.netrc", "machine 127.0.0.1 login alice password her-own\n")
	write(t, shell.Dir, "trusted.pem", openssl(t, shell.Dir, "x509 -in "+web.File("ca.crt")))

	shown := page.Run(shell).Stdout
	wantText(t, shown, web.Status().AgentID, `"uses":3`, `"token":"scout_enroll_`)
	if strings.Contains(shown, other.Status().AgentID) {
		t.Errorf("the filter let another agent through:\n%s", shown)
	}
}
