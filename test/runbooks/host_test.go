package runbooks

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

const lostKey = "A lost key"

func lostKeyFile(t *testing.T, page *manual.Page) {
	hub := programs.StartHub(t)
	scout := hub.Enroll("--name", "web-01", "--segment", "web", "--location", "attic", "--label", "site=berlin")
	before, old := scout.Status(), scout.Certificate()
	rig.OK(t, os.Remove(scout.File("agent.key")))
	scout.Do("run").Fails(fault.LocalState)

	printed := page.Step(onHub(t, hub, nil), lostKey, 1)
	if programs.InCRL(t, old) {
		t.Error("the certificate was revoked before the token was used")
	}
	reenroll(t, page, lostKey, scout, printed)
	answers(hub, before.AgentID)
	if now := scout.Status(); now.SPIFFEID != before.SPIFFEID || !programs.InCRL(t, old) || programs.InCRL(t, scout.Certificate()) {
		t.Errorf("want the same agent with only its old certificate revoked; it went from %+v to %+v", before, now)
	}
	runLine(t, programs.NewScout(t), printed).Fails(fault.Denied, "spent")

	scout.Stop().OK()
	rig.OK(t, os.WriteFile(scout.File("state.json"), []byte("{damaged"), 0o600))
	for _, host := range []*programs.Scout{scout, programs.NewScout(t)} {
		runLine(t, host, page.Step(onHub(t, hub, nil), lostKey, 1)).OK()
		if now := host.Status(); now.SPIFFEID != before.SPIFFEID {
			t.Errorf("the printed line made %s of %s", now.SPIFFEID, before.SPIFFEID)
		}
		shows(t, hub.Do("agent", "show", "web-01"), "attic", "site=berlin")
		host.Do("rotate").OK()
		shows(t, hub.Do("agent", "show", "web-01"), "attic", "site=berlin")
	}

	programs.NewScout(t).Enroll(hub.Invite("--recover", "web-01"), "--name", "web-09", "--label", "site=paris").OK()
	shows(t, hub.Do("agent", "show", "web-09"), before.AgentID, "attic", "site=paris", "!site=berlin")
}

func clearedTPM(t *testing.T, page *manual.Page) {
	chip := swtpm.Start(t)
	other := chip.Maker.Start()
	hub, scout := programs.StartHub(t, "--tpm-roots", chip.Maker.RootsFile), programs.NewScout(t)
	scout.Enroll(hub.Invite("--require-tpm", "--name", "web-01"), "--key-store", string(chip.Store())).OK()
	before := scout.Status()
	chip.Clear()
	scout.Do("rotate").Fails(fault.KeyStore)

	reenroll(t, page, lostKey, scout, page.Step(onHub(t, hub, nil), lostKey, 1))
	answers(hub, before.AgentID)
	if now := scout.Status(); now.KeyStore != before.KeyStore || now.Serial == before.Serial {
		t.Errorf("want a new key in the same store; it went from %+v to %+v", before, now)
	}
	first := programs.JSON[struct {
		Chip string `json:"ek_hash"`
	}](hub.Do("agent", "show", "web-01", "--json")).Chip

	rebuilt, onOther := programs.NewScout(t), []string{"--replace", "--key-store", string(other.Store())}
	rebuilt.Enroll(hub.Invite("--recover", "web-01")).Fails(fault.Denied, "inside a TPM")
	rebuilt.Enroll(hub.Invite("--recover", "web-01", "--ek-hash", first), onOther...).Fails(fault.Denied, "must be in "+first)
	rebuilt.Enroll(hub.Invite("--recover", "web-01"), onOther...).OK()
	programs.NewScout(t).Enroll(hub.Invite("--recover", "web-01", "--require-tpm=false")).OK()
}

func clone(t *testing.T, page *manual.Page) {
	const heading = "A clone"
	hub := programs.StartHub(t, "--heartbeat-interval", "1s")
	original := hub.Enroll("--name", "web-01")
	twin, before := copyOf(t, original), original.Status()
	original.Run()
	twin.Run()
	flagged := func() bool { return slices.Contains(hub.Agent(before.AgentID).Flags, "clone_suspected") }
	rig.Eventually(t, "the clone flag", flagged)
	answers(hub, "web-01")

	printed := page.Step(onHub(t, hub, nil), heading, 1)
	shows(t, printed, "agent.flag", "heartbeats of two processes")
	reenroll(t, page, heading, twin, printed)
	answers(hub, "web-02")
	if now := original.Status(); now.Serial != before.Serial || twin.Status().AgentID == before.AgentID || !flagged() {
		t.Errorf("want the original untouched and still flagged; it went from %+v to %+v, and the copy is %+v", before, now, twin.Status())
	}

	page.Step(onHub(t, hub, nil), heading, 3).OK()
	original.Do("rotate").OK()
	answers(hub, "web-01")
	if flagged() {
		t.Error("still flagged")
	}
}

func cloneThatRotatedFirst(t *testing.T, page *manual.Page) {
	hub := programs.StartHub(t)
	original := hub.Enroll("--name", "web-01")
	twin := copyOf(t, original)
	twin.Do("rotate").OK()
	original.Do("rotate").Fails(fault.Denied, "replaced by a newer one")

	reenroll(t, page, lostKey, original, page.Step(onHub(t, hub, nil), lostKey, 1))
	answers(hub, twin.Status().AgentID)
	twin.Do("rotate").Fails(fault.Denied, "was revoked")
}

func pastTheGrace(t *testing.T, page *manual.Page) {
	const heading = "Past the grace"
	hub := programs.StartHub(t, "--cert-lifetime", "10s", "--expiry-grace", "0s")
	patient, hurried := hub.Enroll("--name", "patient"), hub.Enroll("--name", "hurried")
	alone := hub.Enroll("--name", "web-01")
	hub.Do("settings", "set", "cert_lifetime", "47d").OK()
	hub.Enroll("--name", "current")
	end := alone.Status().NotAfter
	rig.Eventually(t, "the certificates to expire", func() bool { return time.Now().After(end) })
	hurried.Do("rotate").Fails(fault.Denied, "expired")

	reenroll(t, page, lostKey, alone, page.Step(onHub(t, hub, nil), lostKey, 1))
	patient.Run()
	rig.Eventually(t, "the running Scout to be refused", func() bool { return strings.Contains(patient.Log(), "expiry_grace") })

	shows(t, page.Step(onHub(t, hub, nil), heading, 1), "patient", "hurried", "!web-01", "!current")
	page.Step(onHost(t, hurried, ""), heading, 2).OK()
	answers(hub, "patient")

	page.Step(onHub(t, hub, nil), heading, 3).OK()
	if grace := programs.JSON[map[string]string](hub.Do("settings", "show", "--json"))["expiry_grace"]; grace != "180d" {
		t.Errorf("the grace is %s", grace)
	}
	if expired := hub.Agents("--status", "expired"); len(expired) > 0 {
		t.Errorf("still expired: %+v", expired)
	}
}

func reset(t *testing.T, page *manual.Page) {
	hub := programs.StartHub(t)
	scout := hub.Connect()
	id := scout.Status().AgentID
	scout.Do("reset", "--yes").Fails(fault.LocalState, "stop it first")
	rig.OK(t, os.WriteFile(scout.File("state.json"), []byte("{damaged"), 0o600))

	page.Run(onHost(t, scout, ""), "Resetting a host")
	left, err := filepath.Glob(scout.File("*"))
	if rig.OK(t, err); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
	if agent := hub.Agent(id); agent.Status != "active" {
		t.Errorf("the Hub has %+v", agent)
	}
	scout.Do("run").Fails(fault.Usage, "token")
	scout.Enroll(hub.Invite()).OK()
	if scout.Status().AgentID == id {
		t.Error("the old identity came back")
	}
}
