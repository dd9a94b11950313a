package packaging

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/pelletier/go-toml/v2"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

func TestTheInstallerLeavesAnEnrolledHostAndASecondRunChangesNothing(t *testing.T) {
	t.Parallel()
	hub, h := programs.StartHub(t), newFakeRoot(t)
	script, invitation := makeInstaller(t, hub), hub.Invite()
	h.standIn("systemctl", `[ "$SYSTEMD_OFFLINE" = 1 ] || exit 99; [ "$1" != is-active ]`)

	h.install(script, invitation.Token).OK()
	wantAll(t, h.calls(), "systemctl daemon-reload\n", "systemctl --root=ROOT enable --quiet scout.service\nsystemctl restart scout.service\n")
	wantAll(t, read(h.path(configPath)), invitation.HubURL, invitation.CA, invitation.Signer)
	wantAll(t, hub.Do("fingerprint").OK().Stdout, invitation.CA, invitation.Signer)
	packaged := strings.Replace(read(unitPath(t, "scout")), "=/usr/bin/", "=/usr/local/bin/", 1)
	if diff := cmp.Diff(packaged, read(h.path("etc/systemd/system/scout.service"))); diff != "" {
		t.Errorf("the unit is not the packages':\n%s", diff)
	}

	wantAll(t, read(h.path("etc/systemd/system/scout-files@.service")), "ExecStart=/usr/local/bin/scout workload files /var/lib/scout-files/%i --watch $FLAGS\n")

	before := h.files()
	h.install(script, "").Fails(0, "Nothing was changed")
	if diff := cmp.Diff(before, h.files()); diff != "" {
		t.Errorf("the second run changed files:\n%s", diff)
	}
	if calls := h.calls(); regexp.MustCompile("stop|restart|reload").MatchString(calls) {
		t.Errorf("the second run disturbed the service:\n%s", calls)
	}

	h.scout("run").Start(t)
	hub.AwaitConnected(h.status().AgentID, true)

	hub.Do("agent", "revoke", h.status().AgentID).OK()
	h.install(script, hub.Invite().Token).Fails(fault.Denied, "--replace")
}

func TestTheTokenIsInNoProcessListOrFile(t *testing.T) {
	t.Parallel()
	rig.Need(t, "strace")
	hub := programs.StartHub(t)
	script := makeInstaller(t, hub)
	for name, line := range map[string]string{
		"a file":               `dash "$0" --root root --token-file token`,
		"standard input":       `dash "$0" --root root --token-file - <token`,
		"piped to dash":        `cat "$0" | dash -s -- --root root --token-file token`,
		"the environment":      `read -r SCOUT_TOKEN <token; export SCOUT_TOKEN token=x; exec dash "$0" --root root`,
		"the environment/bash": `read -r SCOUT_TOKEN <token; export SCOUT_TOKEN token=x; exec bash "$0" --root root`,
	} {
		t.Run(name, func(t *testing.T) {
			h, token := newFakeRoot(t), hub.Invite().Token
			write(t, filepath.Join(h.dir, "token"), token+" \r\n", 0o600)
			h.command(nil, "strace", "--seccomp-bpf", "-fqv", "-s9999", "-etrace=execve", "-otrace", "dash", "-c", line, script).Run(t).OK()
			h.status()

			trace := read(h.dir, "trace")
			wantAll(t, trace, `"enroll"`)
			for call := range strings.Lines(trace) {
				// The shell that is given SCOUT_TOKEN has it, and passes it to nothing.
				if strings.Contains(call, token) && !strings.Contains(call, `sh", "`+script) {
					t.Errorf("a process was started with the token: %.200s", call)
				}
			}
			if found := run(t, "grep", "-rlF", token, h.root); found.Exit != 1 {
				t.Errorf("the token is in %s%s", found.Stdout, found.Stderr)
			}
			if left := rig.Must(os.ReadDir(h.tmp)); len(left) > 0 {
				t.Errorf("left behind: %v", left)
			}
		})
	}
}

func TestFlagsStayTextAndAreKeptForTheService(t *testing.T) {
	t.Parallel()
	const name = `it's "x" $(touch pwned) ` + "`touch pwned`" + ` \n %s & * 東京 \`
	hub, h := programs.StartHub(t), newFakeRoot(t)
	h.install(makeInstaller(t, hub), hub.Invite().Token,
		"--name", name, "--segment=web", "--label", "a=1,2", "--label=b="+name, "--log-format", "json").OK()

	if agent := hub.Agent(h.status().AgentID); agent.Name != name || !strings.Contains(agent.SPIFFEID, "/web/") {
		t.Errorf("the Hub has %+v", agent)
	}
	var config struct {
		Name      string
		Label     []string
		LogFormat string `toml:"log_format"`
	}
	err := toml.Unmarshal([]byte(read(h.path(configPath))), &config)
	if err != nil || config.Name != name || config.LogFormat != "json" || !cmp.Equal(config.Label, []string{"a=1,2", "b=" + name}) {
		t.Errorf("the config has %+v, %v", config, err)
	}
	if _, err := os.Stat(filepath.Join(h.dir, "pwned")); err == nil {
		t.Error("a name was run as a command")
	}
}

func TestALaterRunChangesOnlyTheSettingsThatItIsGiven(t *testing.T) {
	t.Parallel()
	hub, h := programs.StartHub(t), newFakeRoot(t)
	script := makeInstaller(t, hub)
	const own = "# ours\r\nlog_level = 'debug'\r\n  location='attic'\r\n[label]\r\nlocation = 'rack'"
	config := write(t, h.path(configPath), own, 0o600)
	h.install(script, hub.Invite().Token, "--name", "first").OK()
	h.calls()

	h.standIn("systemctl", "")
	h.install(script, "", "--location", "cellar").OK()
	wantAll(t, h.calls(), "systemctl restart scout.service")
	wantAll(t, read(config), "# ours", "log_level = 'debug'", `name = "first"`, `location = "cellar"`, "location = 'rack'")
	if mode := rig.Must(os.Stat(config)).Mode(); mode != 0o600 {
		t.Errorf("the config's mode became %s", mode)
	}
}

func TestAnotherHubsInstallerTakesAHostOverOnlyWithReplace(t *testing.T) {
	t.Parallel()
	hub, other, h := programs.StartHub(t), programs.StartHub(t), newFakeRoot(t)
	h.install(makeInstaller(t, hub), hub.Invite().Token).OK()
	script, before := makeInstaller(t, other), h.files()
	h.standIn("systemctl", "")

	h.install(script, other.Invite().Token).Fails(fault.Trust)
	if config := h.path(configPath); h.files()[config] != before[config] {
		t.Errorf("the config now has pins that the identity fails:\n%s", read(config))
	}
	wantAll(t, h.calls(), "systemctl stop scout.service\nsystemctl start scout.service\n")

	h.install(script, other.Invite().Token, "--replace").OK()
	if id := h.status().AgentID; other.Agent(id).ID != id {
		t.Error("the host is not the other Hub's")
	}
}

func TestAnImageHoldsNoIdentityAndEnrollsAtItsFirstBoot(t *testing.T) {
	t.Parallel()
	hub, h := programs.NewHub(t).Init(), newFakeRoot(t)
	script := makeInstaller(t, hub, "--hub-url", "https://"+hub.EnrollAddr)
	h.install(script, "", "--no-enroll", "--segment", "web").OK()
	if calls := h.calls(); calls != "systemctl --root=ROOT enable --quiet scout.service\n" {
		t.Errorf("the calls were:\n%s", calls)
	}
	if made, _ := os.ReadDir(h.path(dataPath)); len(made) > 0 {
		t.Errorf("the image holds %v", made)
	}

	boot := h.scout("run")
	boot.Env = append(boot.Env, "SCOUT_TOKEN="+hub.Serve().Invite().Token)
	boot.Start(t)
	rig.Eventually(t, "the host to enroll", func() bool { return len(hub.Agents("--segment", "web")) == 1 })
	hub.AwaitConnected(hub.Agents()[0].ID, true)
	h.install(script, "", "--no-enroll").Fails(fault.Usage, "holds an identity")
}

func TestTheInstallerKeepsAPackagedScout(t *testing.T) {
	t.Parallel()
	hub, h := programs.StartHub(t), newFakeRoot(t)
	from := filepath.Dir(unitPath(t, "scout"))
	for source, target := range map[string]string{
		filepath.Join(programs.Dir(t), "scout"): "usr/bin/scout",
		from + "/scout.service":                 "usr/lib/systemd/system/scout.service",
		from + "/sysusers.conf":                 "usr/lib/sysusers.d/scout.conf",
		from + "/tmpfiles.conf":                 "usr/lib/tmpfiles.d/scout.conf",
		from + "/config.toml":                   configPath,
	} {
		run(t, "install", "-D", source, h.path(target)).OK()
	}
	h.install(makeInstaller(t, hub), hub.Invite().Token).OK()
	wantAll(t, read(h.path(dataPath), "agent.crt"), "CERTIFICATE")
	for _, shadow := range []string{"usr/local", "etc/systemd"} {
		if _, err := os.Stat(h.path(shadow)); err == nil {
			t.Errorf("%s shadows the package", shadow)
		}
	}
}

func TestEnrollmentRunsAsTheServicesUserWithTheTPMsGroup(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can become another user")
	}
	hub, h, tpm := programs.StartHub(t), newFakeRoot(t), swtpm.StartBlank(t)
	script, token := makeInstaller(t, hub), hub.Invite().Token
	write(t, h.path("etc/group"), "tss:x:4711:\n", 0o644)
	run(t, "chmod", "755", h.dir, filepath.Dir(tpm.Socket)).OK()
	run(t, "chmod", "660", tpm.Socket).OK()
	flags := []string{"--key-store", string(tpm.Store())}

	h.install(script, token, flags...).Fails(fault.KeyStore, "permission denied")
	run(t, "chgrp", "4711", tpm.Socket).OK()
	h.install(script, token, flags...).OK()

	user := regexp.MustCompile(`(?m)^scout:x:(\d+):`).FindStringSubmatch(read(h.path("etc/passwd")))[1]
	if strays := run(t, "find", h.path(dataPath), "!", "-uid", user).OK().Stdout; strays != "" {
		t.Errorf("the service does not own:\n%s", strays)
	}
	if open := run(t, "find", h.path("etc/scout"), h.path("usr"), "!", "-uid", "0", "-o", "-perm", "/022").OK().Stdout; open != "" {
		t.Errorf("others than root can change:\n%s", open)
	}
	wantAll(t, read(h.path(dataPath), "agent.key"), "TSS2 PRIVATE KEY")
}

func TestTheInstallerPassesShellcheck(t *testing.T) {
	t.Parallel()
	rig.Need(t, "shellcheck")
	script := makeInstaller(t, programs.NewHub(t).Init(), "--hub-url", "https://[::1]")
	run(t, "shellcheck", script).OK()
}
