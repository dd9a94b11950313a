package swarm_test

import (
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swarm"
)

func TestASwarmEnrollsAndFollowsTheHubThroughARestart(t *testing.T) {
	const size = 20
	hub := programs.StartHub(t)
	fleet := swarm.New(t, hub.Invite("--uses", "20")).Add(size)
	if agents := hub.Agents(); len(agents) != size || fleet.Connected() != size {
		t.Fatalf("the Hub lists %d agents and %d are connected, want %d", len(agents), fleet.Connected(), size)
	}
	hub.Stop().OK()
	rig.Eventually(t, "all to be cut off", func() bool { return fleet.Connected() == 0 })
	hub.Serve()
	rig.Eventually(t, "all to be back", func() bool { return fleet.Connected() == size })
}
