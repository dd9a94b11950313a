package service

import (
	"os"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
)

func TestAFailingReloadIsReportedAndRetriedAndKeepsBothTheRotationAndTheOldKey(t *testing.T) {
	t.Parallel()
	// While the test waits for a heartbeat, the pauses between retries double.
	hub, token, work := programs.StartHub(t, "--heartbeat-interval", "1s"), softhsm.New(t), t.TempDir()
	script := write(work+"/reload", `cd "$(dirname "$0")"; echo run >>runs; cp "$SCOUT_EXPORT_DIR/cert.pem" seen.pem
		if [ -e broken ]; then printf 'no such \033[1munit\n' >&2; exit 5; fi`)
	runs := func() int { return strings.Count(read(work+"/runs"), "run") }
	keys := func() int {
		return len(slices.DeleteFunc(token.Objects(), func(o softhsm.Object) bool { return !o.Private }))
	}
	scout, dir := exporting(t, token.Env(), "SCOUT_RELOAD_COMMAND=sh "+script)
	scout.Enroll(hub.Invite(), "--key-store", string(token.Store())).OK()
	awaitHealth(t, scout.Run())
	before := scout.Status()
	if runs() != 1 {
		t.Errorf("%d runs for one identity", runs())
	}

	write(work+"/broken", "")
	after := programs.JSON[programs.Status](scout.Do("rotate", "--json"))
	if after.Serial == before.Serial || !slices.Contains(warnings(after), "export_failed") || slices.Contains(warnings(after), "cleanup_failed") {
		t.Fatalf("after the rotation: %+v", after)
	}
	wantExported(t, scout, dir)
	rig.Eventually(t, "a retry", func() bool { return runs() >= 4 })
	scout.Do("status", "--check").Fails(fault.LocalState, "the reload command sh failed: exit status 5: no such")
	wantAll(t, scout.Do("doctor").Fails(fault.LocalState).Stdout, "exit status 5")
	if strings.Contains(scout.Log(), "\033") {
		t.Error("the command's escape code is in the log")
	}

	scout.Kill()
	if !slices.Contains(warnings(scout.Status()), "export_failed") {
		t.Error("with Scout stopped, status has forgotten the failure")
	}
	awaitWarning(t, scout.Run(), "export_failed")
	rig.Eventually(t, "the Hub to hear of it", func() bool {
		return strings.Contains(hub.Do("agent", "show", after.AgentID).Stdout, "the reload command sh failed")
	})
	if keys() != 2 {
		t.Errorf("the token has %d keys while a program may still use the old one", keys())
	}

	rig.Check(os.Remove(work + "/broken"))
	awaitHealth(t, scout)
	rig.Eventually(t, "the old key to go", func() bool { return keys() == 1 })
	if scout.Status().Serial != after.Serial || hub.Agent(after.AgentID).Serial != after.Serial || read(work+"/seen.pem") != read(scout.File("agent.crt")) {
		t.Error("the rotation did not stand")
	}
}

func TestAReloadThatHangsIsKilledWithItsChildren(t *testing.T) {
	t.Parallel()
	hub, pidFile := programs.StartHub(t), t.TempDir()+"/pid"
	scout, dir := exporting(t)
	result := scout.Enroll(hub.Invite(), "--reload-timeout", "3s", "--reload-command", `sh -c 'sleep 200 & echo $! >"$0"; wait' `+pidFile).OK()
	wantAll(t, result.Stdout, "export_failed", "did not end within 3s")
	wantExported(t, scout, dir)
	rig.Eventually(t, "the child to end", func() bool {
		line, _ := os.ReadFile("/proc/" + strings.TrimSpace(read(pidFile)) + "/cmdline")
		return !strings.HasPrefix(string(line), "sleep")
	})
}

func TestTheReloadCommandGetsItsWordsAsTheyAreAndNoToken(t *testing.T) {
	t.Parallel()
	hub, work := programs.StartHub(t), t.TempDir()
	invitation := hub.Invite()
	scout, _ := exporting(t, "SCOUT_TOKEN="+invitation.Token, "NOTIFY_SOCKET="+work+"/notify")
	config := write(work+"/config.toml", `reload_command = ["sh", "-c", 'printf "[%s]" "$@" >"$0"; env >>"$0"', "`+work+`/seen", "a b", "$(id)", "&&", "", "it's"]`)
	scout.Enroll(invitation, "--config", config).OK()
	seen := read(work + "/seen")
	if !strings.HasPrefix(seen, "[a b][$(id)][&&][][it's]") || strings.Contains(seen, invitation.Token) || strings.Contains(seen, "NOTIFY_SOCKET") {
		t.Errorf("the command saw %.60q, or what it should not", seen)
	}
}
