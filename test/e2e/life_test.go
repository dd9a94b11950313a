package e2e_test

import (
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestRunWaitsForItsHubAndLeavesFourFiles(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	invitation := hub.Invite()
	hub.Stop().OK()
	scout := programs.NewScout(t).Run(invitation.Flags()...)
	rig.Eventually(t, "Scout to wait", func() bool { return scout.Do("status").Exit == 0 })
	awaitWarning(t, scout, "not_enrolled")
	hub.Serve()
	awaitHealthy(t, scout)
	scout.Stop().OK()

	modes := map[string]fs.FileMode{}
	rig.OK(t, fs.WalkDir(os.DirFS(scout.Dir), ".", func(name string, entry fs.DirEntry, _ error) error {
		info, err := entry.Info()
		modes[name] = info.Mode().Perm()
		return err
	}))
	if !maps.Equal(modes, map[string]fs.FileMode{".": 0o700, "agent.key": 0o600, "agent.crt": 0o644, "ca.crt": 0o644, "state.json": 0o600}) {
		t.Errorf("the directory holds %v", modes)
	}
}

func TestARestartWithTheSpentTokenKeepsTheIdentityWhateverTheHubDoes(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	invitation, scout := hub.Invite(), programs.NewScout(t)
	scout.Enroll(invitation).OK()
	before := identityOf(t, scout)
	restart := func(hubIs string, settle func()) {
		if enrolled := scout.Enroll(invitation); hubIs == "refusing" {
			enrolled.Fails(fault.Denied, "revoked", "--replace")
		} else {
			enrolled.OK()
		}
		scout.Run(invitation.Flags()...)
		settle()
		if scout.Stop().OK(); identityOf(t, scout) != before {
			t.Fatalf("with the Hub %s, the identity changed", hubIs)
		}
	}
	restart("up", func() { awaitHealthy(t, scout) })
	hub.Do("agent", "revoke", scout.Status().AgentID).OK()
	scout.Do("rotate").Fails(fault.Denied, "revoked")
	restart("refusing", func() { awaitWarning(t, scout, "revoked") })
	hub.Stop().OK()
	restart("down", func() { awaitWarning(t, scout, "hub_unavailable") })
}

func TestAHostRecoversByItselfFromAnOutageThatOutlastsItsCertificate(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t, "--cert-lifetime", "10s")
	scout := hub.Enroll().Run()
	first := scout.Status()
	rig.Eventually(t, "an unasked rotation", func() bool { return scout.Status().Serial != first.Serial })

	hub.Kill()
	awaitWarning(t, scout, "certificate_expired")
	scout.Do("status", "--check").Fails(fault.Trust, "expired")
	hub.Serve().Do("settings", "set", "cert_lifetime", "47d").OK()
	awaitHealthy(t, scout)
	hub.Do("agent", "command", first.AgentID, "ping").OK()
}

func TestOnlyTheHubsGraceLetsAnExpiredCertificateRotate(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t, "--cert-lifetime", "10s", "--expiry-grace", "0s")
	scout := hub.Enroll()
	status := scout.Status()
	hub.Do("settings", "set", "cert_lifetime", "47d").OK()
	rig.Eventually(t, "the certificate to expire", func() bool { return time.Now().After(status.NotAfter) })
	if agents := hub.Agents("--status", "expired"); len(agents) != 1 {
		t.Errorf("the expired agents are %v", agents)
	}
	scout.Do("rotate").Fails(fault.Denied, "expired", "expiry_grace")

	hub.Do("settings", "set", "expiry_grace", "180d").OK()
	report(t, scout, "early", "1").Fails(fault.Denied) // NATS knows no grace
	scout.Do("rotate").OK()
	report(t, scout, "back", "1").OK()
}

func TestReplaceEnrollsOverDamageOrACopyAndHarmsNobody(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	original, duplicate := hub.Enroll(), programs.NewScout(t)
	id := original.Status().AgentID
	rig.OK(t, os.CopyFS(duplicate.Dir, os.DirFS(original.Dir)))
	invitation := hub.Invite()

	duplicate.Enroll(invitation).OK() // already enrolled, so the token is not spent
	duplicate.Do("enroll", "--replace", "--token", "guess").Fails(fault.Denied)
	if identityOf(t, duplicate) != identityOf(t, original) {
		t.Fatal("the old files did not stay")
	}
	duplicate.Do("enroll", "--replace", "--token", invitation.Token).OK()
	if duplicate.Status().AgentID == id {
		t.Error("the copy has no identity of its own")
	}
	duplicate.Do("rotate").OK()
	original.Do("rotate").OK()

	write(t, original.File("state.json"), "\x00\x00")
	rig.OK(t, os.Remove(original.File("agent.key")))
	original.Enroll(hub.Invite("--recover", id), "--replace").OK()
	original.Do("rotate").OK()
	if agent := hub.Agent(id); agent.Serial != original.Status().Serial || len(agent.Flags) > 0 {
		t.Errorf("the recovered agent is %+v", agent)
	}
}

func TestLegacyStateIsPinnedByItsFirstRotation(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	invitation, scout := hub.Invite(), programs.NewScout(t)
	scout.Enroll(invitation).OK()
	legacy := stateOf(t, scout)
	maps.DeleteFunc(legacy, func(key string, _ json.RawMessage) bool {
		return !slices.Contains([]string{"agent_id", "re_enrollment_token", "resource_spiffe_uri", "hub_url"}, key)
	})
	content, err := json.Marshal(legacy)
	rig.OK(t, err)
	write(t, scout.File("state.json"), string(content))
	awaitWarning(t, scout, "legacy_state")
	scout.Do("rotate", "--hub-url", programs.StartHub(t).Invite().HubURL).Fails(fault.Trust)

	awaitHealthy(t, scout.Run())
	if pinned := stateOf(t, scout); pinned.text("ca_fingerprint") != invitation.CA || pinned.text("policy_signer_fp") != invitation.Signer {
		t.Errorf("the pins are %s and %s", pinned["ca_fingerprint"], pinned["policy_signer_fp"])
	}
}

func TestRevocationCutsOneHostOffAndNoOther(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	revoked, bystander := hub.Connect("--name", "revoked"), hub.Connect("--name", "bystander")
	hub.Do("agent", "revoke", "revoked").OK()
	awaitWarning(t, revoked, "revoked")
	hub.Do("agent", "command", "bystander", "ping").OK()
	if log := bystander.Stop().OK().Stderr; strings.Count(log, "msg=connected") != 1 {
		t.Errorf("the bystander had to connect again:\n%s", log)
	}
}
