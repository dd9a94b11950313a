package packaging

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
)

// wantRestart holds how a program ended against what its unit then does.
func wantRestart(t *testing.T, program string, want bool, ended programs.Result, reason string) {
	t.Helper()
	final := strings.Fields(strings.Join(setting(t, program, "RestartPreventExitStatus"), " "))
	restarts := slices.Equal(setting(t, program, "Restart"), []string{"always"}) && !slices.Contains(final, strconv.Itoa(ended.Exit))
	if restarts != want || !strings.Contains(ended.Stderr, reason) {
		t.Errorf("%s: after exit %d, a restart is %t; want %t and %q:\n%s", program, ended.Exit, restarts, want, reason, ended.Stderr)
	}
}

func managedScout(t *testing.T, env ...string) *programs.Scout {
	scout := programs.NewScout(t)
	scout.Env, _ = manager(t)
	scout.Env = append(scout.Env, env...)
	return scout
}

func TestScoutIsNotRestartedWhenRetryingCuresNothing(t *testing.T) {
	t.Parallel()
	hub, token := programs.StartHub(t), softhsm.New(t)
	stays := func(ended programs.Result, reason string) {
		t.Helper()
		wantRestart(t, "scout", false, ended, reason)
	}
	scout, invitation := managedScout(t, token.Env()), hub.Invite()
	stays(scout.Do("run"), "needs a token")
	stays(scout.Do("run", "--config", write(t, filepath.Join(t.TempDir(), "config.toml"), "nick = 'a'", 0o600)), "nick")

	scout.Enroll(invitation, "--key-store", string(token.Store())).OK()
	stays(managedScout(t).Run(invitation.Flags()...).Wait(), "token")
	token.WritePIN("wrong-pin")
	stays(scout.Do("run"), "rejected the PIN")
	stays(managedScout(t, token.Env()).Run(append(hub.Invite().Flags(), "--key-store", string(token.Store()))...).Wait(), "rejected the PIN")

	token.WritePIN(softhsm.PIN)
	write(t, scout.File("ca.crt"), read(programs.StartHub(t).Enroll().File("ca.crt")), 0o644)
	stays(scout.Do("run"), "ca.crt")
}

func TestScoutIsRestartedWhenTheFailureCanHeal(t *testing.T) {
	t.Parallel()
	hub, token := programs.StartHub(t), softhsm.New(t)
	scout := managedScout(t, token.Env())
	token.Remove()
	for store, reason := range map[string]string{
		"tpm:?device=" + filepath.Join(t.TempDir(), "late"): "cannot reach the TPM",
		string(token.Store()):                               "is not present",
	} {
		wantRestart(t, "scout", true, scout.Run(append(hub.Invite().Flags(), "--key-store", store)...).Wait(), reason)
	}
	wantRestart(t, "scout", true, hub.Connect().Do("run"), "locked")
}

func TestTheHubIsRestartedOnlyWhenTheFailureCanHeal(t *testing.T) {
	t.Parallel()
	hub, token := programs.NewHub(t), softhsm.New(t)
	hub.Env, _ = manager(t)
	hub.Env = append(hub.Env, token.Env())
	serve := func(restarts bool, reason string, flags ...string) {
		t.Helper()
		wantRestart(t, "scout-hub", restarts, hub.Start(flags...).Wait(), reason)
	}
	serve(false, "init")
	hub.Init("--ca-key-store", string(token.Store()))
	serve(false, "nick", "--config", write(t, filepath.Join(t.TempDir(), "config.toml"), "nick = 'a'", 0o600))
	token.WritePIN("wrong-pin")
	serve(false, "rejected the PIN")
	token.WritePIN(softhsm.PIN)

	token.Remove()
	serve(true, "is not present")
	token.Return()
	serve(true, "unavailable", "--database", "postgres://hub@"+rig.FreeAddr(t)+"/hub")
	for _, addr := range []string{hub.EnrollAddr, hub.NATSAddr} {
		squatter := rig.Must(net.Listen("tcp", addr))
		serve(true, "in use")
		squatter.Close()
	}
	if err := os.Remove(token.PINFile); err != nil {
		t.Fatal(err)
	}
	serve(false, "cannot read the PIN")
}
