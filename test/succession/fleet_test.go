package succession

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

const fleetSize = 50

func TestFiftyScoutsMoveWhileAnsweringAndTheAbsentCatchUp(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	running, others := hub.Invite("--uses", fmt.Sprint(fleetSize), "--segment", "running"), hub.Invite("--uses", "3")
	var fleet []*programs.Scout
	for range fleetSize {
		fleet = append(fleet, newHost(t, running).Run("--token", running.Token))
	}
	off, longOff, fresh := enrolled(t, others, "off"), enrolled(t, others, "long-off"), newHost(t, others)
	awaitFleetOn(t, hub, running.CA)
	stopPinging := keepPinging(t, hub)

	// Nobody tells the hosts to rotate: the new signer's policy makes them ask what has changed.
	switchCA(hub)
	second := switchTo(hub, "signer")
	if second.CA == running.CA || second.Signer == running.Signer {
		t.Fatalf("the pins are still %v", second)
	}
	awaitFleetOn(t, hub, second.CA)
	if left := authorityOf(hub).CAs[0]; left.Agents != 2 {
		t.Errorf("on the former CA: %+v", left)
	}
	awaitMoved(t, off.Run(), second)

	third := switchCA(hub)
	hub.Do("agent", "command", "--segment", "running", "rotate", "--timeout", rig.Timeout.String()).OK()
	awaitFleetOn(t, hub, third.CA)
	off.Do("rotate").OK()
	hub.Do("ca", "retire").Fails(fault.Usage, running.CA, "still has agents on it: 1")
	fleet = append(fleet, off, longOff.Run(), fresh.Run("--token", others.Token))
	awaitMoved(t, longOff, third)
	rig.Eventually(t, "the new host to enroll", func() bool { return fresh.Do("status").Exit == 0 })
	awaitMoved(t, fresh, third)
	awaitVacated(t, hub)
	hub.Do("ca", "retire").OK()
	stopPinging()

	for _, host := range fleet {
		awaitMoved(t, host, third)
	}
	agents := hub.Agents()
	if len(agents) != len(fleet) || slices.ContainsFunc(agents, func(a programs.Agent) bool { return len(a.Flags) > 0 }) {
		t.Errorf("%d hosts are these agents: %+v", len(fleet), agents)
	}

	// With the Hub unreachable, only what a host has stored can lead from its config to its pins.
	restarted := fleet[fleetSize-1:]
	for _, host := range fleet {
		host.Stop().OK()
	}
	hub.Stop().OK()
	for _, host := range restarted {
		host.Do("enroll").OK()
		if config := read(strings.TrimPrefix(host.Env[0], "SCOUT_CONFIG=")); !strings.Contains(config, running.CA) || !strings.Contains(config, running.Signer) {
			t.Errorf("the config is now:\n%s", config)
		}
	}
	hub.Serve()
	for _, host := range restarted {
		awaitMoved(t, host.Run(), third)
		host.Do("doctor").OK()
	}
}

func awaitFleetOn(t *testing.T, hub *programs.Hub, ca string) {
	t.Helper()
	type agent struct {
		pins
		Connected bool
	}
	rig.Eventually(t, "the fleet to be connected under "+ca, func() bool {
		agents := programs.JSON[[]agent](hub.Do("agent", "list", "--segment", "running", "--json"))
		return len(agents) == fleetSize && !slices.ContainsFunc(agents, func(a agent) bool { return a.CA != ca || !a.Connected })
	})
}

// keepPinging pings the fleet, one round after another. Each host must answer every round.
func keepPinging(t *testing.T, hub *programs.Hub) (stop func()) {
	done := filepath.Join(t.TempDir(), "done")
	round := hub.Command("agent", "command", "--segment", "running", "ping", "--timeout", rig.Timeout.String())
	loop := programs.Command{Args: append([]string{"sh", "-ec", `until [ -e "$0" ]; do "$@"; done`, done}, round.Args...)}.Start(t)
	rounds := func() int { return strings.Count(loop.Output(), fmt.Sprintf("ping: %d ok", fleetSize)) }
	rig.Eventually(t, "the first round of pings", func() bool { return rounds() > 0 || loop.Exited() })
	return func() {
		t.Helper()
		rig.Check(os.WriteFile(done, nil, 0o600))
		loop.Wait().OK()
		if rounds() < 2 {
			t.Errorf("only %d rounds of pings were answered", rounds())
		}
		t.Logf("%d rounds of pings were answered", rounds())
	}
}

func TestARunningHostMovesUnaskedAfterACASwitchAlone(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t, "--cert-lifetime", "30s") // so that it checks every few seconds
	host := hub.Connect()
	awaitMoved(t, host, switchCA(hub))
}

func TestAConfigThatIsAheadOfItsHostGetsOneRotation(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	host := hub.Enroll()
	id := host.Status().AgentID
	switchCA(hub)
	next := switchTo(hub, "signer")
	host.Env = []string{configFor(t, hub.Invite())}

	hub.Stop().OK()
	unchanged := watchFiles(t, host)
	host.Do("run").Fails(fault.Unreachable, "not the one that flags or config pin", next.CA)
	unchanged()

	hub.Serve()
	host.Run()
	ping(hub, id)
	awaitMoved(t, host, next)
}
