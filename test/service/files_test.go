package service

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// With heartbeats this rare, the Hub hears of a warning only if Scout tells it at once.
const rareHeartbeats = "--heartbeat-interval=1h"

func awaitAtHub(t *testing.T, hub *programs.Hub, agent, text string, shown bool) {
	t.Helper()
	rig.Eventually(t, "`agent show` to change for "+text, func() bool {
		return strings.Contains(hub.Do("agent", "show", agent).OK().Stdout, text) == shown
	})
}

func TestARunningScoutPutsItsIdentityBackAndSaysSo(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t, rareHeartbeats)
	damages := map[string]func(*programs.Scout){
		"no key":       func(s *programs.Scout) { rig.Check(os.Remove(s.File("agent.key"))) },
		"no directory": func(s *programs.Scout) { rig.Check(os.RemoveAll(s.Dir)) },
		"damaged files": func(s *programs.Scout) {
			for _, name := range []string{"agent.crt", "ca.crt", "state.json"} {
				write(s.File(name), "damaged")
			}
		},
		"an old copy": func(s *programs.Scout) {
			run(t, "cp", "-a", s.Dir, s.Dir+".old").OK()
			s.Do("rotate").OK()
			rig.Check(os.RemoveAll(s.Dir))
			rig.Check(os.Rename(s.Dir+".old", s.Dir))
		},
	}
	// All are damaged first, so that they wait for their repair together.
	scouts, ports := map[string]*programs.Scout{}, map[string]port{}
	for name, damage := range damages {
		ports[name] = port(rig.FreeAddr(t))
		scouts[name] = hub.Enroll("--name", name).Run(ports[name].flag())
		awaitHealth(t, scouts[name])
		damage(scouts[name])
		rig.Eventually(t, "status --check to fail", func() bool { return scouts[name].Do("status", "--check").Exit == int(fault.LocalState) })
	}
	for name, scout := range scouts {
		awaitWarning(t, scout, "identity_restored")
		awaitAtHub(t, hub, name, "identity_restored", true)
		ports[name].await(t, "/metrics", 200, `scout_warning{code="identity_restored"} 1`)
		ports[name].await(t, "/readyz", 200, "")
		wantAll(t, scout.Do("doctor").OK().Stdout, "has put the identity back")
		scout.Do("reset", "--yes").Fails(fault.LocalState, "locked")
		scout.Stop().OK()
		scout.Do("rotate").OK()
		if flags := hub.Agent(scout.Status().AgentID).Flags; len(flags) > 0 {
			t.Errorf("%s: the agent has the flags %v", name, flags)
		}
	}
}

func TestARunningScoutNeverOverwritesAnotherIdentity(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t, rareHeartbeats)
	for name, replace := range map[string]func(t *testing.T, dir, other string){
		"the files": func(t *testing.T, dir, other string) { run(t, "cp", "-a", other+"/.", dir).OK() },
		"the directory": func(_ *testing.T, dir, other string) {
			rig.Check(os.RemoveAll(dir))
			rig.Check(os.Rename(other, dir))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			metrics, other := port(rig.FreeAddr(t)), hub.Enroll()
			scout := hub.Enroll("--name", name).Run(metrics.flag())
			awaitHealth(t, scout)
			own, key := scout.Status(), read(other.File("agent.key"))
			replace(t, scout.Dir, other.Dir)

			metrics.await(t, "/readyz", 503, "identity_not_stored")
			metrics.await(t, "/metrics", 200, `scout_warning{code="identity_not_stored"} 1`)
			awaitAtHub(t, hub, name, "identity_not_stored", true)
			rig.Eventually(t, "Scout to refuse", func() bool { return strings.Contains(scout.Log(), "holds another identity") })
			scout.Do("status", "--check").Fails(fault.LocalState)
			scout.Do("doctor").Fails(fault.LocalState)
			scout.Do("reset", "--yes").Fails(fault.LocalState)
			if rotated := hub.Do("agent", "command", name, "rotate"); rotated.Exit == 0 || read(scout.File("agent.key")) != key {
				t.Fatalf("a rotation was taken as stored, or the other key is gone:\n%s", rotated.Stdout)
			}

			rig.Check(os.Rename(scout.Dir, filepath.Join(filepath.Dir(scout.Dir), "other")))
			if status := awaitWarning(t, scout, "identity_restored"); status.Serial != own.Serial {
				t.Errorf("it went from %+v to %+v", own, status)
			}
			awaitAtHub(t, hub, name, "identity_not_stored", false)
			scout.Do("rotate").OK()
		})
	}
}

func TestAResetIsNeverUndone(t *testing.T) {
	t.Parallel()
	scout := programs.StartHub(t).Connect()
	rig.Check(os.RemoveAll(scout.Dir))
	scout.Do("reset", "--yes").Fails(fault.LocalState, "stop")
	scout.Stop().OK()
	scout.Do("reset", "--yes").OK()
	scout.Do("status").Fails(fault.LocalState, "not enrolled")
}
