package service

import (
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

func TestDoctorAndStatusWorkWithoutTheTPMsKey(t *testing.T) {
	t.Parallel()
	hub, chip := programs.StartHub(t), swtpm.StartBlank(t)
	scout := hub.Enroll("--key-store", string(chip.Store("pcrs=7")))
	id := scout.Status().AgentID
	if diagnosis := doctor(t, scout); !diagnosis.OK {
		t.Fatalf("%+v", diagnosis)
	}

	chip.ExtendPCR(7)
	wantOnly(t, doctor(t, scout), "key_store", fault.KeyStore, "PCR 7 changed", "boot the earlier firmware")
	chip.Stop()
	wantOnly(t, doctor(t, scout), "key_store", fault.KeyStore, "cannot reach the TPM", "device")
	chip.Restart()
	chip.Clear()
	wantOnly(t, doctor(t, scout), "key_store", fault.KeyStore, "cannot load", "--recover")
	if status := scout.Status(); status.AgentID != id || status.KeyStore != "tpm" {
		t.Errorf("got %+v", status)
	}

	awaitWarning(t, scout.Run(), "key_store_failed")
	wantOnly(t, doctor(t, scout), "key_store", fault.KeyStore, "cannot load", "--recover")
	scout.Do("status", "--check").Fails(fault.KeyStore, "cannot load", "--recover")
}

func TestDoctorNamesAMissingTokenAndTriesAPINOnce(t *testing.T) {
	t.Parallel()
	hub, token, scout := programs.StartHub(t), softhsm.New(t), programs.NewScout(t)
	counted := token.Faulty()
	scout.Env = []string{token.Env()}
	scout.Enroll(hub.Invite(), "--key-store", string(counted.Store)).OK()

	token.Remove()
	wantOnly(t, doctor(t, scout), "key_store", fault.KeyStore, "is not present", "put it back")
	token.Return()
	token.WritePIN("wrong-pin")
	before := counted.Logins()
	wantOnly(t, doctor(t, scout), "key_store", fault.KeyStore, "rejected the PIN", "PIN")
	scout.Status()
	if tries := counted.Logins() - before; tries != 1 {
		t.Errorf("doctor and status tried the PIN %d times", tries)
	}
}

func TestAServiceWaitsForADeviceThatIsAbsentAtBoot(t *testing.T) {
	t.Parallel()
	hub, chip, token := programs.StartHub(t), swtpm.StartBlank(t), softhsm.New(t)
	inTPM, inToken := hub.Enroll("--key-store", string(chip.Store())), programs.NewScout(t)
	inToken.Env = []string{token.Env()}
	inToken.Enroll(hub.Invite(), "--key-store", string(token.Store())).OK()

	chip.Stop()
	awaitWarning(t, inTPM.Run(), "key_store_failed")
	chip.Restart()
	token.Remove()
	awaitWarning(t, inToken.Run(), "key_store_failed")
	token.Return()
	awaitHealth(t, inTPM)
	awaitHealth(t, inToken)
}
