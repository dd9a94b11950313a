package crash_test

import (
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/relay"
)

// repliesAtLeast are two handshakes, the live dial, the certificate, and its first use.
const repliesAtLeast = 5

// works has the built program use the identity on both ports.
func works(t *testing.T, scout *programs.Scout, store store) {
	t.Helper()
	report := scout.Command("report", "alive")
	report.Stdin = "true"
	report.Run(t).OK()
	scout.Do("rotate").OK()
	if left := store.leftovers(); left != 0 {
		t.Errorf("the device holds %d objects too many", left)
	}
}

// agrees checks that the Hub has the host's certificate as current, and suspects nothing.
func agrees(t *testing.T, hub *programs.Hub, scout *programs.Scout) {
	t.Helper()
	status := scout.Status()
	if agent := hub.Agent(status.AgentID); agent.Serial != status.Serial || agent.Status != "active" || len(agent.Flags) > 0 {
		t.Errorf("the host has %s, and the Hub has %+v", status.Serial, agent)
	}
}

func hubBehindRelay(t *testing.T) (*programs.Hub, *relay.Relay) {
	hub := programs.NewHub(t).Init()
	network := relay.New(t, hub.EnrollAddr)
	return hub.Serve("--public-url", "https://"+network.Addr), network
}

// dropEachReply runs attempt with its first reply swallowed, then its second, and so on to its last.
func dropEachReply(t *testing.T, network *relay.Relay, attempt func() programs.Result, afterwards func()) {
	for n := 1; ; n++ {
		network.DropReply(n)
		result := attempt()
		network.Heal()
		if network.Struck() < n {
			if result.OK(); n <= repliesAtLeast {
				t.Errorf("only %d replies were dropped", n-1)
			}
			return
		}
		result.OK() // it has asked again by itself
		afterwards()
	}
}

func TestEnrollmentSurvivesEachReplyBeingLost(t *testing.T) {
	onEachStore(t, func(t *testing.T, store store) {
		hub, network := hubBehindRelay(t)
		scout, hosts := programs.NewScout(t), 0
		var invitation programs.Invitation
		enroll := func() programs.Result { return scout.Enroll(invitation, "--key-store", string(store.name)) }
		dropEachReply(t, network, func() programs.Result {
			scout.Do("reset", "--yes").OK()
			invitation = hub.Invite()
			hosts++
			return enroll()
		}, func() {
			enroll().OK()
			works(t, scout, store)
		})
		if agents := len(hub.Agents()); agents != hosts {
			t.Errorf("%d hosts became %d agents", hosts, agents)
		}
	})
}

func TestRotationSurvivesEachReplyBeingLost(t *testing.T) {
	onEachStore(t, func(t *testing.T, store store) {
		hub, network := hubBehindRelay(t)
		scout := hub.Enroll("--key-store", string(store.name))
		dropEachReply(t, network, func() programs.Result { return scout.Do("rotate") }, func() { works(t, scout, store) })
		agrees(t, hub, scout)
	})
}

func TestTheNextStartFinishesARotationThatOnlyTheHubRecorded(t *testing.T) {
	t.Parallel()
	hub, network := hubBehindRelay(t)
	scout := hub.Enroll()
	before := scout.Status()
	const theCertificate = 3 // after the handshake and the live dial
	network.DropReplyAndBlock(theCertificate)
	scout.Do("rotate").Fails(fault.Unreachable)
	network.Heal()
	recorded := programs.JSON[struct {
		Certificates []struct{ Serial, State string }
	}](hub.Do("agent", "show", before.AgentID, "--json")).Certificates
	if len(recorded) != 2 || recorded[0].State != "candidate" || scout.Status().Serial != before.Serial {
		t.Fatalf("the Hub has recorded %v", recorded)
	}

	scout.Run()
	rig.Eventually(t, "the recorded certificate to be in use", func() bool { return hub.Agent(before.AgentID).Serial == recorded[0].Serial })
	agrees(t, hub, scout)
}

func TestOfFiftyHostsThatRaceForOneTokenOneWins(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	invitation := hub.Invite()
	var racers []*programs.Process
	for range 50 {
		racers = append(racers, programs.NewScout(t).Command(append([]string{"enroll"}, invitation.Flags()...)...).Start(t))
	}
	winners := 0
	for _, racer := range racers {
		if result := racer.Wait(); result.Exit == 0 {
			winners++
		} else {
			result.Fails(fault.Denied, "is spent")
		}
	}
	if agents := hub.Agents(); winners != 1 || len(agents) != 1 {
		t.Errorf("%d hosts won, and the Hub has %d agents", winners, len(agents))
	}
}
