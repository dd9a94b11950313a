package succession

import (
	"path/filepath"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestASwitchNeedsAPreparedKeyThatABackupHolds(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	host := hub.Enroll()
	before := pinsOf(host)
	for what, flags := range map[string][]string{"ca": {"--root-key", rootKey(hub)}, "signer": nil} {
		prepare := append([]string{what, "prepare"}, flags...)
		hub.Do(what, "switch").Fails(fault.Usage, "nothing is prepared")
		hub.Do(prepare...).OK()
		backUp(hub)
		hub.Do(prepare...).OK() // in place of the one in the backup
		hub.Do("backup", filepath.Join(hub.Dir, "no", "such", "folder")).Fails(fault.LocalState)
		hub.Do(what, "switch").Fails(fault.Usage, "no backup holds it")
	}
	host.Do("rotate").OK()
	if invitation := hub.Invite(); pinsOf(host) != before || (pins{invitation.CA, invitation.Signer}) != before {
		t.Errorf("after preparing alone, the host has %v and a token names %s and %s", pinsOf(host), invitation.CA, invitation.Signer)
	}
}

func TestPrepareRefusesWhatCouldNotTakeOver(t *testing.T) {
	t.Parallel()
	c := newCompany(t, 3650)
	first := c.supply(p384, 1000)
	hub := programs.NewHub(t).Init(first...).Serve()
	key := c.key(p384)
	for why, args := range map[string][]string{
		"not the key of a root":          {"ca", "prepare", "--root-key", key},
		"is not a CA":                    {"ca", "prepare", "--ca-key", key, "--ca-cert", c.sign(c.request(key), 1000, "basicConstraints=CA:FALSE")},
		"does not match any":             {"ca", "prepare", "--ca-key", c.key(p384), "--ca-cert", c.sign(c.request(key), 1000, fitCA)},
		"has no key for":                 {"ca", "prepare", "--ca-cert", c.sign(c.request(key), 1000, fitCA)},
		"used before, by a CA":           {"ca", "prepare", "--ca-key", first[3], "--ca-cert", c.sign(c.request(first[3]), 2000, fitCA)},
		"or a signer of this":            {"signer", "prepare", "--signer-key", first[3]},
		"a policy signer's key is P-384": {"signer", "prepare", "--signer-key", c.key(p256)},
	} {
		hub.Do(args...).Fails(fault.Usage, why)
	}
	if status := authorityOf(hub); len(status.CAs) != 1 || len(status.Signers) != 1 {
		t.Errorf("something was prepared: %+v", status)
	}
}

func TestRetiringOneCALeavesTheOthersServed(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	first := hub.Invite("--uses", "2")
	revoked := enrolled(t, first, "revoked")
	switchCA(hub)
	second := hub.Invite()
	waiting := enrolled(t, second, "waiting")
	third := switchCA(hub)

	hub.Do("ca", "retire", third.CA).Fails(fault.Usage, "no such former CA")
	hub.Do("ca", "retire", first.CA).Fails(fault.Usage, "still has agents on it: 1")
	hub.Do("agent", "revoke", "revoked").OK()
	hub.Do("ca", "retire").Fails(fault.Usage, second.CA)
	if cas := authorityOf(hub).CAs; cas[0].Stage != "former" || len(cas[1].Stragglers) != 1 || cas[1].Stragglers[0].Name != "waiting" {
		t.Errorf("after a refusal, the CAs are %+v", cas)
	}
	hub.Do("ca", "retire", first.CA).OK()

	revoked.Do("rotate").Fails(fault.Trust, "matches the pin")
	programs.NewScout(t).Enroll(first).Fails(fault.Trust, "matches the pin")
	awaitMoved(t, waiting.Run(), third)
}

func TestRetiringByForceCutsOffAHostThatIsConnected(t *testing.T) {
	t.Parallel()
	// Neither its own address for the enrollment port nor the one that the Hub announces works, so the host never
	// learns of the switch.
	nowhere := "https://" + rig.FreeAddr(t)
	hub := programs.StartHub(t, "--public-url", nowhere)
	invite := func() programs.Invitation {
		invitation := hub.Invite()
		invitation.HubURL = "https://" + hub.EnrollAddr
		return invitation
	}
	host := programs.NewScout(t)
	host.Enroll(invite()).OK()
	id := host.Status().AgentID
	host.Run("--hub-url", nowhere)
	ping(hub, id)
	switchCA(hub)
	ping(hub, id)

	hub.Do("ca", "retire", "--force").OK()
	hub.AwaitConnected(id, false)
	host.Stop().OK()

	// Naming the new CA does not make its certificate count again.
	host.Env = []string{configFor(t, invite())}
	defer watchFiles(t, host)()
	host.Do("run").Fails(fault.Trust, "CA was retired")
}
