package baddays

import (
	"os"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

func TestAHostWhoseTPMWasClearedComesBackUnderItsOwnIDWithOneToken(t *testing.T) {
	t.Parallel()
	chip := swtpm.Start(t)
	hub, scout := programs.StartHub(t, "--tpm-roots", chip.Maker.RootsFile), programs.NewScout(t)
	scout.Enroll(hub.Invite("--require-tpm", "--name", "web-01", "--segment", "web"), "--key-store", string(chip.Store())).OK()
	retired := scout.Certificate()
	scout.Do("rotate").OK()
	lost, before := scout.Certificate(), show(hub, "web-01")

	chip.Clear()
	scout.Do("rotate").Fails(fault.KeyStore, "cannot load the key", "token create --recover")
	recovery := hub.Invite("--recover", "web-01")
	scout.Enroll(recovery, "--replace", "--key-store", "file").Fails(fault.Denied, "made inside a TPM")
	if programs.InCRL(t, lost) {
		t.Error("a refused recovery revoked the certificate")
	}
	scout.Enroll(recovery, "--replace").OK()

	if !programs.InCRL(t, retired) || !programs.InCRL(t, lost) || programs.InCRL(t, scout.Certificate()) {
		t.Error("the CRL does not list exactly the old certificates")
	}
	answers(hub, scout.Run())
	scout.Do("rotate").OK()
	if after := show(hub, "web-01"); after.SPIFFEID != before.SPIFFEID || after.Chip != before.Chip || after.Evidence != "attested" || len(after.Flags) > 0 {
		t.Errorf("from %+v to %+v", before, after)
	}
	programs.NewScout(t).Enroll(recovery, "--key-store", string(chip.Store())).Fails(fault.Denied, "token")
}

func TestRecoveryEndsTheOldCertificatesAtOnceEvenIfTheirKeyTurnsUp(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	stolen, rebuilt := hub.Connect("--name", "web-01"), programs.NewScout(t)
	id := stolen.Status().AgentID

	// The line is run as it is printed.
	line := strings.TrimSpace(hub.Do("token", "create", "--recover", "web-01").OK().Stdout)
	programs.Command{Args: []string{"sh", "-c", line}, Env: []string{"SCOUT_DATA_DIR=" + rebuilt.Dir}}.Run(t).OK()
	stolen.Do("rotate").Fails(fault.Denied, "was revoked")
	hub.AwaitConnected(id, false)
	stolen.AwaitConnected(false)

	answers(hub, rebuilt.Run())
	if now := rebuilt.Status(); now.AgentID != id || stolen.Status().Connected || hub.Agent(id).Serial != now.Serial {
		t.Errorf("the rebuilt host is %+v, and the stolen one %+v", now, stolen.Status())
	}
}

func TestResetDeletesTheIdentityOnlyWhenConfirmedAndIdle(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	scout := hub.Connect()
	id := scout.Status().AgentID
	scout.Do("reset", "--yes").Fails(fault.LocalState, "stop it first")
	scout.Stop().OK()
	scout.Do("reset").Fails(fault.Usage, "--yes")
	scout.Do("rotate").OK()

	rig.OK(t, os.WriteFile(scout.File("state.json"), []byte("{damaged"), 0o600))
	for range 2 {
		scout.Do("reset", "--yes").OK()
	}
	if left := glob(t, scout.Dir, "[^.]*"); len(left) > 0 {
		t.Errorf("reset left %v", left)
	}
	scout.Do("run").Fails(fault.Usage, "token")
	scout.Enroll(hub.Invite()).OK()
	if scout.Status().AgentID == id {
		t.Error("the old identity came back")
	}
}
