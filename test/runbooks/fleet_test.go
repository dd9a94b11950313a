package runbooks

import (
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

func stolenHost(t *testing.T, page *manual.Page) {
	const heading = "Revoking a host"
	hub, stolen := programs.StartHub(t), programs.NewScout(t)
	shared := hub.Invite("--uses", "5")
	stolen.Enroll(shared, "--name", "web-01").OK()
	id, recovery := stolen.Status().AgentID, hub.Invite("--recover", "web-01")
	stolen.Run()
	answers(hub, id)

	shows(t, page.Step(onHub(t, hub, nil), heading, 1), shared.ID)
	hub.AwaitConnected(id, false)
	if !programs.InCRL(t, stolen.Certificate()) {
		t.Error("the CRL lacks its certificate")
	}
	stolen.Do("rotate").Fails(fault.Denied, "revoked")
	programs.NewScout(t).Enroll(recovery).Fails(fault.Denied, "revoked")
	hub.Do("token", "create", "--recover", id).Fails(fault.Usage, "final")

	programs.NewScout(t).Enroll(shared).OK()
	page.Step(onHub(t, hub, words{"TOKEN_ID": shared.ID}), heading, 2).OK()
	programs.NewScout(t).Enroll(shared).Fails(fault.Denied, "revoked")
}

func pruning(t *testing.T, page *manual.Page) {
	const heading = "Pruning"
	hub := programs.StartHub(t)
	hub.Connect("--name", "alive")
	gone := hub.Enroll("--name", "gone")
	id := gone.Status().AgentID
	shows(t, page.Step(onHub(t, hub, nil), heading, 2), "Pruned 0 agents")

	sooner := onHub(t, hub, words{"90d": "1s"})
	rig.Eventually(t, "a second to pass unseen", func() bool { return strings.Contains(page.Step(sooner, heading, 1).OK().Stdout, id) })
	if agent := hub.Agent(id); agent.Status != "active" {
		t.Errorf("after a dry run the Hub has %+v", agent)
	}

	shows(t, page.Step(sooner, heading, 2), id, "Pruned 1 agent ")
	if agents := hub.Agents(); len(agents) != 1 || agents[0].Name != "alive" || !programs.InCRL(t, gone.Certificate()) {
		t.Errorf("want the other revoked and forgotten; the Hub has %+v", agents)
	}
	gone.Do("rotate").Fails(fault.Denied, "revoked")
	hub.Do("token", "create", "--recover", id).Fails(fault.Usage)
}

const commands = "Commands to many agents"

func commandsToMany(t *testing.T, page *manual.Page) {
	hub := programs.StartHub(t)
	late := hub.Enroll("--name", "late", "--segment", "web", "--label", "site=berlin")
	missed := late.Status()
	page.Step(onHub(t, hub, words{"2m": "1s"}), commands, 1).Fails(fault.Unreachable, "1 did not answer", "no answer: "+missed.AgentID)
	late.Run()
	answers(hub, "late")
	if late.Status().Serial != missed.Serial {
		t.Error("the command was kept past its timeout")
	}

	chosen := map[*programs.Scout]bool{
		late: true,
		hub.Connect("--segment", "web", "--label", "site=berlin"): true,
		hub.Connect("--segment", "web", "--label", "site=paris"):  false,
		hub.Connect("--segment", "db", "--label", "site=berlin"):  false,
	}
	before := map[*programs.Scout]string{}
	for scout := range chosen {
		before[scout] = scout.Status().Serial
	}
	shows(t, page.Step(onHub(t, hub, nil), commands, 1), "[1/2]", "[2/2]", "2 ok, 0 failed, 0 did not answer")

	type outcome struct {
		Agent  string `json:"agent_id"`
		Output programs.Status
	}
	told := map[string]string{}
	for _, answer := range programs.JSON[[]outcome](page.Step(onHub(t, hub, nil), commands, 2)) {
		told[answer.Agent] = answer.Output.Serial
	}
	for scout, rotates := range chosen {
		if now := scout.Status(); (now.Serial != before[scout]) != rotates || told[now.AgentID] != now.Serial {
			t.Errorf("chosen is %v; it went from %s to %s, and told the Hub %q", rotates, before[scout], now.Serial, told[now.AgentID])
		}
	}
}

func commandThatFails(t *testing.T, page *manual.Page) {
	hub, chip := programs.StartHub(t), swtpm.StartBlank(t)
	scout := hub.Connect("--segment", "web", "--label", "site=berlin", "--key-store", string(chip.Store()))
	scout.AwaitConnected(true) // so the handshakes are over
	chip.Kill()
	page.Step(onHub(t, hub, nil), commands, 1).Fails(fault.Internal, "1 failed", "failed: "+scout.Status().AgentID)
}
