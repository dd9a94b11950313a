package hardware

import (
	"os"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

// outage is a fault of a device that can be put right.
type outage struct {
	kind  ports.KeyKind
	start func(machine) (end func())
	// says are the cause and the fix.
	says []string
}

var outages = map[string]outage{
	"an absent TPM": {ports.TPMKey, func(m machine) func() {
		m.chip.Stop()
		return m.chip.Restart
	}, []string{"cannot reach the TPM", "turn the TPM on"}},
	"a removed token": {ports.PKCS11Key, func(m machine) func() {
		m.token.Remove()
		return m.token.Return
	}, []string{"is not present", "put it back"}},
	"a wrong PIN": {ports.PKCS11Key, func(m machine) func() {
		m.token.WritePIN("not-the-pin")
		return func() { m.token.WritePIN(softhsm.PIN) }
	}, []string{"rejected the PIN", "write the right PIN"}},
	"two tokens with one label": {ports.PKCS11Key, func(m machine) func() {
		return m.token.AddTwin()
	}, []string{"2 tokens match", "serial=SERIAL"}},
	"an owner password": {ports.TPMKey, func(m machine) func() {
		m.chip.SetOwnerPassword()
		return m.chip.PersistParent
	}, []string{"has an owner password", "tpm2_evictcontrol"}},
}

// refusesItsKey checks that a host cannot use its key, says why, and loses nothing.
func refusesItsKey(t *testing.T, scout *programs.Scout, says ...string) {
	t.Helper()
	check := keepsFiles(t, scout)
	scout.Do("rotate").Fails(fault.KeyStore, says...)
	scout.Do("doctor").Fails(fault.KeyStore, says...)
	if scout.Status().AgentID == "" {
		t.Error("status needs the key")
	}
	check()
}

func TestADeviceFaultNamesItsCauseAndFixAndCostsNoTokenOrFile(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	for name, o := range outages {
		t.Run(name, func(t *testing.T) {
			m, invitation := newMachine(t), hub.Invite()
			enrolled, fresh := scoutWith(t, m.token), scoutWith(t, m.token)
			enrolled.Enroll(hub.Invite(), "--key-store", m.store(o.kind)).OK()

			end := o.start(m)
			refusesItsKey(t, enrolled, o.says...)
			fresh.Enroll(invitation, "--key-store", m.store(o.kind)).Fails(fault.KeyStore, o.says...)
			check := keepsFiles(t, enrolled)
			enrolled.Enroll(invitation, "--replace").Fails(fault.KeyStore, o.says...)
			check()

			end()
			enrolled.Do("rotate").OK()
			fresh.Enroll(invitation, "--key-store", m.store(o.kind)).OK()
		})
	}
}

func TestADirectoryCopiedToAnotherTPMOrAClearedOneIsUseless(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	for _, mode := range []string{"mode=native", "mode=sealed"} {
		t.Run(mode, func(t *testing.T) {
			says := []string{"cannot load the key", "token create --recover", "enroll --replace"}
			own, other := swtpm.StartBlank(t), swtpm.StartBlank(t)
			scout := hub.Enroll(in(own.Store(mode)))
			id := scout.Status().AgentID

			thief := copyOf(t, scout)
			write(t, thief.Dir, "agent.key", strings.Replace(read(t, thief.File("agent.key")), own.Socket, other.Socket, 1))
			refusesItsKey(t, thief, says...)
			awaitWarning(t, thief.Run(), says[0])
			if agent := hub.Agent(id); agent.Connected || len(agent.Flags) > 0 {
				t.Errorf("the copy reached the Hub: %+v", agent)
			}
			scout.Do("rotate").OK()

			own.Clear()
			refusesItsKey(t, scout, says...)
		})
	}
}

func TestAChangedPCRLocksAHostOutUntilItIsBack(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	for _, mode := range []string{"mode=native", "mode=sealed"} {
		t.Run(mode, func(t *testing.T) {
			chip := swtpm.StartBlank(t)
			scout := hub.Enroll(in(chip.Store(mode, "pcrs=7")))
			scout.Do("rotate").OK() // the next key is bound too
			chip.ExtendPCR(7)
			refusesItsKey(t, scout, "PCR 7 changed", "boot the earlier firmware")
			awaitWarning(t, scout.Run(), "PCR 7 changed")
			chip.Restart()
			answers(hub, scout)
		})
	}
}

func TestAChipWithoutP384IsNamedAndNeverSealsUnasked(t *testing.T) {
	t.Parallel()
	invitation, scout, store := programs.StartHub(t).Invite(), programs.NewScout(t), swtpm.StartBlank(t).WithoutP384()
	scout.Enroll(invitation, in(store)).Fails(fault.KeyStore, "P-384", "mode=sealed")
	if _, err := os.Stat(scout.File("agent.key")); err == nil {
		t.Fatal("a key was made all the same")
	}
	scout.Enroll(invitation, in(store+"&mode=sealed")).OK()
}

func TestAKeySignsAfterMorePowerLossesThanTheLockoutLimit(t *testing.T) {
	t.Parallel()
	chip := swtpm.StartBlank(t)
	scout := programs.StartHub(t).Enroll(in(chip.Store()))
	chip.Tool("tpm2_dictionarylockout", "--setup-parameters", "--max-tries=2", "--recovery-time=9999", "--lockout-recovery-time=9999")
	for range 4 {
		chip.Kill()
		chip.Restart()
		scout.Do("rotate").OK()
	}
}
