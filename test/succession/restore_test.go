package succession

import (
	"os"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestTheBackupThatASwitchWaitsForTakesBackHostsThatMoved(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	first := hub.Invite("--uses", "2")
	moved, off := enrolled(t, first, "moved").Run(), enrolled(t, first, "off")
	hub.Do("ca", "prepare", "--root-key", rootKey(hub)).OK()
	hub.Do("signer", "prepare").OK()
	backup := backUp(hub)
	hub.Do("ca", "switch").OK()
	next := programs.JSON[pins](hub.Do("signer", "switch", "--json"))
	awaitMoved(t, moved, next)

	hub.Stop().OK()
	rig.Check(os.RemoveAll(hub.Dir))
	hub.Do("restore", backup).OK()
	if restored := authorityOf(hub.Serve()).pins; restored != (pins{first.CA, first.Signer}) {
		t.Fatalf("the restored pins are %v", restored)
	}
	moved.Do("rotate").Fails(fault.Trust, "signer is not the pinned one") // it does not go back

	backUp(hub)
	hub.Do("signer", "switch").OK() // in the other order
	hub.Do("ca", "switch").OK()
	moved.Do("rotate").OK()
	awaitMoved(t, moved, next)
	awaitMoved(t, off.Run(), next)
	awaitVacated(t, hub)
	hub.Do("ca", "retire").OK()
}

func TestARecoveredHostKeepsItsConfigAfterItsFirstCAWasRetired(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	host := enrolled(t, hub.Invite(), "host")
	switchCA(hub)
	next := switchTo(hub, "signer")
	host.Do("rotate").OK()
	hub.Do("ca", "retire").OK()

	rig.Check(os.Remove(host.File("agent.key")))
	host.Enroll(hub.Invite("--recover", "host"), "--replace").OK()
	awaitMoved(t, host.Run(), next)
}

func TestTheLostKeyRunbookFollowsTheStoredSuccessionsFromAnOldConfig(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	host := enrolled(t, hub.Invite(), "host")
	switchCA(hub)
	next := switchTo(hub, "signer")
	host.Do("rotate").OK()
	hub.Do("ca", "retire").OK()
	rig.Check(os.Remove(host.File("agent.key")))
	token := hub.Invite("--recover", "host").Token

	// Successions that start elsewhere lead nowhere, and only a pinned signer vouches for one.
	config, stranger := host.Env, programs.StartHub(t).Invite()
	stranger.HubURL = hub.Invite().HubURL
	for _, env := range [][]string{
		{configFor(t, stranger)},
		{config[0], "SCOUT_POLICY_SIGNER_FP=" + stranger.Signer},
	} {
		host.Env = env
		host.Do("enroll", "--replace", "--token", token).Fails(fault.Trust)
	}

	host.Env = config
	host.Do("enroll", "--replace", "--token", token).OK()
	awaitMoved(t, host.Run(), next)
}
