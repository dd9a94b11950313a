package guides_test

import (
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
)

func TestOperators(t *testing.T) {
	t.Parallel()
	page, hub := manual.Open(t, "docs/operators.md"), programs.StartHub(t)
	id, local := hub.Enroll("--name", "web-01").Status().AgentID, reader(t, hub, nil)
	local.Replace["sudo "] = "" // the test owns the directory
	page.Run(typing(local, "alice's own", "alice's own"), "On the Hub's host")

	afar := manual.Shell{T: t, Replace: map[string]string{"hub.example.org:7444": hub.AdminAddr, "sha256:…": hub.Invite().CA}}
	wantText(t, page.Run(typing(afar, "alice's own"), "From elsewhere").Stdout, id)

	write(t, local.Dir, "ci.password", "the first\n")
	wantText(t, page.Run(typing(local, "the second", "the second"), "Users and roles").Stdout, "alice")
	wantText(t, hub.Do("audit", "--actor", "@node").OK().Stdout, "user.add", "user.passwd", "user.remove")

	page.Run(local, "Settings")
	settings := programs.JSON[map[string]string](hub.Do("settings", "show", "--json"))
	if settings["cert_lifetime"] != "30d" || settings["token_ttl"] != "15m" || settings["audit_retention"] != "730d" {
		t.Errorf("the settings are %v", settings)
	}

	alices := programs.JSON[programs.Invitation](programs.Command{Env: []string{"SCOUT_HUB_PASSWORD=alice's own"}, Args: []string{
		"scout-hub", "token", "create", "--json", "--user", "alice", "--admin-url", "https://" + hub.AdminAddr, "--ca-fingerprint", afar.Replace["sha256:…"],
	}}.Run(t))
	local.Replace["2027-01-31"] = time.Now().UTC().Format(time.DateOnly)
	shown := page.Run(local, "Audit log").Stdout
	wantText(t, shown, "settings.set", `"agent.enroll"`)
	if count := strings.Count(shown, alices.ID); count != 2 {
		t.Errorf("alice's token shows %d times, want in the first list and the last:\n%s", count, shown)
	}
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
