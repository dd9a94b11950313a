package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/test/rig/programs"
)

func fileHolding(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// remote runs commands as an operator elsewhere does, with no data directory.
func remote(t *testing.T, hub *programs.Hub, pin, user, password string) func(args ...string) programs.Result {
	return func(args ...string) programs.Result {
		t.Helper()
		args = append([]string{"scout-hub"}, append(args, "--admin-url", hub.AdminAddr, "--ca-fingerprint", pin, "--user", user)...)
		return programs.Command{Args: args, Env: []string{"SCOUT_HUB_PASSWORD=" + password}}.Run(t)
	}
}

func TestOperatorsManageUsersFromHereAndFromElsewhere(t *testing.T) {
	hub := programs.StartHub(t)
	pin := hub.Invite().CA
	if out := hub.Do("user", "list", "--json").OK().Stdout; out != "[]\n" {
		t.Errorf("no users are %q", out)
	}
	hub.Do("user", "add", "alice").Fails(fault.Usage, "use --password-file FILE")
	hub.Do("user", "add", "alice", "--role", "admin", "--password-file", fileHolding(t, "\ufefffirst\r\n")).OK()

	alice := remote(t, hub, pin, "alice", "first")
	// Her own password is not taken for the new user's.
	alice("user", "add", "ci", "--role", "enroller").Fails(fault.Usage, "--new-password-file")
	alice("user", "add", "ci", "--role", "enroller", "--new-password-file", fileHolding(t, "second\n")).OK()
	ci := remote(t, hub, pin, "ci", "second")
	ci("token", "create").OK()
	ci("token", "create", "--recover", "web-01").Fails(fault.Denied, "enroller")

	for _, result := range []programs.Result{hub.Do("audit", "--user", "ci", "--action", "token.create", "--json"), alice("audit", "--actor", "ci", "--action", "token.create", "--json")} {
		if events := programs.JSON[[]audit.Event](result); len(events) != 1 || events[0].Actor != "ci" {
			t.Errorf("ci did %+v", events)
		}
	}
	hub.Do("user", "passwd", "alice", "--password-file", fileHolding(t, "third")).OK()
	alice("user", "list").Fails(fault.Denied, "wrong user name or password")
	remote(t, hub, pin, "alice", "third")("user", "remove", "ci").OK()
	ci("token", "list").Fails(fault.Denied)

	// What the data directory holds never goes to an address that was typed.
	hub.Do("user", "list", "--admin-url", hub.AdminAddr).Fails(fault.Usage, "--user")
	hub.Do("user", "list", "--admin-url", hub.AdminAddr, "--ca-fingerprint", pin).Fails(fault.Usage, "--user")
	hub.Do("user", "list", "--ca-fingerprint", pin).Fails(fault.Usage, "--admin-url")
}

func TestThePrintedLineEnrollsAHostWhoseHubWasJustStarted(t *testing.T) {
	hub := programs.NewHub(t).Init()
	create := hub.Command("token", "create", "--name", "büro 'drucker' $(2)", "--segment", "web", "--label", "a=b c").Start(t)
	hub.Serve()
	line := strings.TrimSpace(create.Wait().OK().Stdout)
	host := programs.NewScout(t)
	programs.Command{Args: []string{"sh", "-c", line}, Env: []string{"SCOUT_DATA_DIR=" + host.Dir}}.Run(t).OK()
	agents := hub.Agents()
	if len(agents) != 1 || agents[0].Name != "büro 'drucker' $(2)" || !strings.Contains(agents[0].SPIFFEID, "/web/") {
		t.Fatalf("%+v", agents)
	}

	line = hub.Do("token", "create", "--recover", agents[0].Name).OK().Stdout
	programs.Command{Args: []string{"sh", "-c", line}, Env: []string{"SCOUT_DATA_DIR=" + host.Dir}}.Run(t).OK()
	if status := host.Status(); status.AgentID != agents[0].ID || status.Serial == agents[0].Serial {
		t.Errorf("after recovery: %+v", status)
	}

	leaked := hub.Invite()
	if out := hub.Do("token", "revoke", leaked.Token).OK().Stdout; !strings.Contains(out, leaked.ID) || strings.Contains(out, leaked.Token) {
		t.Error(out)
	}
	if out := hub.Do("token", "list").OK().Stdout; strings.Count(out, "spent") != 2 || strings.Count(out, "revoked") != 1 {
		t.Error(out)
	}
	for _, wider := range []string{"--uses=0", "--ttl=0", "--recover=", "--name=", "--ek-hash="} {
		hub.Do("token", "create", wider).Fails(fault.Usage)
	}
}

func TestConfigSeedsUsersAndSettingsOnlyOnce(t *testing.T) {
	passwordFile := fileHolding(t, "first\r\n")
	config := fileHolding(t, `
cert_lifetime = "30d"

[[users]]
name = "alice"
role = "admin"
password_file = "`+passwordFile+`"

[[users]]
name = "bob"
password_hash = "$argon2id$v=19$m=256,t=2,p=2$c29tZXNhbHQ$bQk8UB/VmZZF4Oo79iDXuL5/0ttZwg2f/5U52iv1cDc"
`)
	hub := programs.StartHub(t, "--config", config)
	pin := hub.Invite().CA
	if out := remote(t, hub, pin, "bob", "password")("settings", "show", "--json").OK().Stdout; !strings.Contains(out, `"cert_lifetime": "30d"`) {
		t.Error(out)
	}
	alice := remote(t, hub, pin, "alice", "first")
	alice("user", "remove", "bob").OK()
	alice("settings", "set", "cert-lifetime", "20d", "token_ttl=15m").OK()
	hub.Stop()

	if err := os.Remove(passwordFile); err != nil {
		t.Fatal(err)
	}
	hub.Serve("--config", config)
	if users := programs.JSON[[]account.User](alice("user", "list", "--json")); len(users) != 1 {
		t.Errorf("%+v", users)
	}
	if got := programs.JSON[map[string]string](hub.Do("settings", "show", "--json")); got["cert_lifetime"] != "20d" || got["token_ttl"] != "15m" {
		t.Error(got)
	}
	if !strings.Contains(hub.Log(), "settings set cert_lifetime 30d") {
		t.Errorf("no warning that the store owns the setting:\n%s", hub.Log())
	}
}

func TestAQuotedWordReachesTheShellAsItWas(t *testing.T) {
	for _, word := range []string{"", "https://[::1]:7443", "it's $HOME `x` \\ *", "~", "a b"} {
		out, err := exec.CommandContext(t.Context(), "sh", "-c", "printf '<%s>' "+text.ShellWord(word)).Output()
		if err != nil || string(out) != "<"+word+">" {
			t.Errorf("%q became %q, %v", word, out, err)
		}
	}
}

func TestAMomentIsASpanADateOrATime(t *testing.T) {
	now := time.Date(2027, 2, 1, 12, 0, 0, 0, time.UTC)
	for typed, want := range map[string]string{
		"24h":                       "2027-01-31 12:00:00",
		" 2027-01-31\n":             "2027-02-01 00:00:00",
		"2027-01-31T09:30:00+02:00": "2027-01-31 07:30:00",
		"2027-01-31 09:30:00":       "2027-01-31 09:30:00",
	} {
		if got, err := parseTime(typed, span.Day, now); err != nil || got.UTC().Format(time.DateTime) != want {
			t.Errorf("%q is %s, %v", typed, got, err)
		}
	}
	for _, typed := range []string{"", "24", "31/01/2027", "2027-02-30"} {
		if _, err := parseTime(typed, 0, now); fault.KindOf(err) != fault.Usage {
			t.Errorf("%q: %v", typed, err)
		}
	}
}

func FuzzParseAssignments(f *testing.F) {
	f.Add("token_ttl 15m cert-lifetime=30d max-certificates 5")
	f.Add("token_ttl=1h token-ttl 2h expiry_grace")
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Fields(line)
		values, err := parseAssignments(args)
		given := len(values.Times) + min(values.MaxCertificates, 1)
		for _, set := range []bool{values.JWT.Issuer != nil, values.JWT.Lifetime != nil} {
			if set {
				given++
			}
		}
		if err != nil && fault.KindOf(err) != fault.Usage || err == nil && 2*given < len(args) {
			t.Errorf("%q gave %v, %v", args, values, err)
		}
	})
}
