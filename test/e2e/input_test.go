package e2e_test

import (
	"net"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig/programs"
)

func TestAPinEnrollsAsOpenSSLPrintsIt(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	printed := openssl(t, "x509", "-noout", "-fingerprint", "-sha256", "-in", hub.Enroll().File("ca.crt"))
	_, digits, _ := strings.Cut(printed, "=")
	invitation := hub.Invite("--uses", "3")
	for _, invitation.CA = range []string{printed, "SHA256 Fingerprint=" + digits, " " + strings.ToUpper(invitation.CA) + " \r\n"} {
		programs.NewScout(t).Enroll(invitation).OK()
	}

	invitation = hub.Invite()
	invitation.CA = invitation.CA[:len(invitation.CA)-1]
	programs.NewScout(t).Enroll(invitation).Fails(fault.Usage, "--ca-fingerprint", "64 hex digits", "sha256:")
}

func TestATokenComesFromAnywhereAndShowsNowhere(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t, "--log-level", "debug")
	const uses = "9"
	invitation := hub.Invite("--uses", uses)
	secret := invitation.Token[len(invitation.Token)-32:]
	enroll := func(source, token string) programs.Result {
		command := programs.NewScout(t).Command("enroll", "--log-level", "debug",
			"--hub-url", invitation.HubURL, "--ca-fingerprint", invitation.CA, "--policy-signer-fp", invitation.Signer)
		switch source {
		case "file":
			command.Args = append(command.Args, "--token-file", tempFile(t, token))
		case "environment":
			command.Env = []string{"SCOUT_TOKEN=" + token}
		case "standard input":
			command.Args, command.Stdin = append(command.Args, "--token-file", "-"), token
		}
		result := command.Run(t)
		if strings.Contains(result.Stdout+result.Stderr, secret) {
			t.Errorf("a token from the %s was printed:\n%s%s", source, result.Stdout, result.Stderr)
		}
		return result
	}
	for _, source := range []string{"file", "environment", "standard input"} {
		for _, ending := range []string{"\n", "\r\n", "  "} {
			enroll(source, invitation.Token+ending).OK()
		}
	}
	enroll("file", invitation.Token).Fails(fault.Denied)
	enroll("file", "x"+invitation.Token).Fails(fault.Denied)
	if strings.Contains(hub.Log()+hub.Do("audit").OK().Stdout+hub.Do("token", "list", "--json").OK().Stdout, secret) {
		t.Error("the Hub shows the token")
	}
}

func TestANameIsListedAsItWasTyped(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	first64 := strings.Repeat("n", 64)
	names := []string{
		first64 + "-01", first64 + "-02", "büro_drucker 2", "東京-01", strings.Repeat("京", 253), `o'; DROP TABLE agents; -- $(id) *.>`,
	}
	for _, name := range names {
		scout := hub.Enroll("--name", name)
		openssl(t, "verify", "-x509_strict", "-purpose", "sslclient", "-CAfile", scout.File("ca.crt"), scout.File("agent.crt"))
		scout.Do("rotate").OK()
		if agent := hub.Agent(scout.Status().AgentID); agent.Name != name {
			t.Errorf("%q is listed as %q", name, agent.Name)
		}
	}
	table := hub.Do("agent", "list").OK().Stdout
	for _, name := range names {
		if strings.Count(table, name) != 1 {
			t.Errorf("%q is not listed once:\n%s", name, table)
		}
	}
}

func TestAHostsTextCannotActOnAnOperatorsTerminal(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	const text = "x\x1b[2J\nforged"
	scout := hub.Enroll("--name", text, "--location", text, "--label", text+"="+text)
	report(t, scout, "note", "\"\u009b2J\"").OK()
	id := scout.Status().AgentID
	for _, args := range [][]string{{"agent", "list"}, {"agent", "show", id}, {"audit"}, {"agent", "revoke", id}} {
		if shown := hub.Do(args...).OK().Stdout + hub.Log(); strings.ContainsAny(shown, "\x1b\u009b") || strings.Contains(shown, "\nforged") {
			t.Errorf("%s: %q", args, shown)
		}
	}
}

func TestAHubURLWorksAsPeopleWriteIt(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	_, port, _ := net.SplitHostPort(hub.EnrollAddr)
	invitation := hub.Invite("--uses", "3")
	for _, invitation.HubURL = range []string{
		"https://127.0.0.1:" + port + "/", " HTTPS://localhost:" + port + "\n", "https://[::ffff:127.0.0.1]:" + port + "/",
	} {
		scout := programs.NewScout(t)
		scout.Enroll(invitation).OK()
		scout.Do("rotate").OK()
	}
}

func TestPEMFilesThatAnEditorSavedStillWork(t *testing.T) {
	t.Parallel()
	scout := programs.StartHub(t).Enroll()
	write(t, scout.File("agent.key"), openssl(t, "ec", "-in", scout.File("agent.key")))
	issuing, root, _ := strings.Cut(read(t, scout.File("ca.crt")), "-----END CERTIFICATE-----\n")
	write(t, scout.File("ca.crt"), root+issuing+"-----END CERTIFICATE-----\n")
	for _, name := range []string{"agent.key", "agent.crt", "ca.crt"} {
		write(t, scout.File(name), strings.ReplaceAll("copied by hand\n"+read(t, scout.File(name))+"the end", "\n", "\r\n"))
	}
	report(t, scout, "alive", "true").OK()
	scout.Do("rotate").OK()
}

func TestFlagsBeatTheEnvironmentWhichBeatsTheConfigFile(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t).Init()
	hub.Env = []string{"SCOUT_HUB_TOKEN_TTL=2h", "SCOUT_HUB_CERT_LIFETIME=2d"}
	hub.Serve("--cert-lifetime", "3d", "--config", tempFile(t, "cert_lifetime = '1d'\ntoken_ttl = '5m'\nexpiry_grace = '9d'\n"))
	settings := programs.JSON[map[string]any](hub.Do("settings", "show", "--json"))
	for name, want := range map[string]string{"cert_lifetime": "3d", "token_ttl": "2h", "expiry_grace": "9d", "heartbeat_interval": "30s"} {
		if settings[name] != want {
			t.Errorf("%s is %v, not %s", name, settings[name], want)
		}
	}

	invitation, scout := hub.Invite(), programs.NewScout(t)
	config := strings.NewReplacer("URL", invitation.HubURL, "CA", invitation.CA, "SIGNER", invitation.Signer, "TOKEN", invitation.Token).Replace(`
		hub_url = "URL"
		ca_fingerprint = "CA"
		policy_signer_fp = "SIGNER"
		token = "TOKEN"
		name = "file"
		location = "file"
		segment = "file"`)
	scout.Env = []string{"SCOUT_NAME=environment", "SCOUT_LOCATION=environment"}
	scout.Do("enroll", "--config", tempFile(t, config+"\nhub_ulr = 'x'")).Fails(fault.Usage, "hub_ulr")
	scout.Do("enroll", "--config", tempFile(t, config), "--name", "flag").OK()
	if agent := show(hub, "flag"); agent.Location != "environment" || agent.Segment != "file" {
		t.Errorf("the Hub has %+v", agent)
	}
}
