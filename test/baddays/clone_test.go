package baddays

import (
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestACloneIsFlaggedAndGetsItsOwnIdentityWithTheOriginalUnharmed(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	hub.Do("settings", "set", "heartbeat_interval", "1s").OK()
	original := hub.Enroll("--name", "web-01")
	clone, before := copyOf(t, original), original.Status()
	answers(hub, original.Run())
	if flags := hub.Agent(before.AgentID).Flags; len(flags) > 0 {
		t.Fatalf("flagged %v with no clone running", flags)
	}

	clone.Run()
	rig.Eventually(t, "the clone flag", func() bool { return slices.Contains(hub.Agent(before.AgentID).Flags, "clone_suspected") })
	if list := hub.Do("agent", "list").OK().Stdout; !strings.Contains(list, "clone_suspected") {
		t.Errorf("the list does not show the flag:\n%s", list)
	}

	clone.Stop().OK()
	clone.Enroll(hub.Invite(), "--replace", "--name", "web-02").OK()
	answers(hub, clone.Run())
	if len(hub.Agent(before.AgentID).Flags) == 0 {
		t.Error("the flag went by itself")
	}
	hub.Do("agent", "unflag", "web-01").OK()

	if now := original.Status(); now.Serial != before.Serial || clone.Status().AgentID == before.AgentID {
		t.Errorf("the original went from %+v to %+v, and the copy is %+v", before, now, clone.Status())
	}
	for _, scout := range []*programs.Scout{original, clone} {
		scout.Do("rotate").OK()
		answers(hub, scout)
		if agent := hub.Agent(scout.Status().AgentID); len(agent.Flags) > 0 {
			t.Errorf("still flagged: %+v", agent)
		}
	}
	wantNames(t, hub.Agents(), "web-01", "web-02")
}

func TestAnOldImageIsRefusedAndToldHowToGetItsOwnIdentity(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	original := hub.Enroll()
	image := copyOf(t, original)
	original.Do("rotate").OK()

	image.Do("rotate").Fails(fault.Denied, "replaced by a newer one", "enroll --replace")
	image.Do("doctor").Fails(fault.Denied, "replaced by a newer one")
	image.Enroll(hub.Invite(), "--replace").OK()
	original.Do("rotate").OK()
	if image.Status().AgentID == original.Status().AgentID {
		t.Error("both are still one agent")
	}
}
