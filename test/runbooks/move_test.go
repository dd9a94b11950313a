package runbooks

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/relay"
)

// name is a pair of ports that stands in for one of the Hub's names.
type name struct{ enroll, nats *relay.Relay }

func nameOf(t *testing.T, hub *programs.Hub) name {
	return name{relay.New(t, hub.EnrollAddr), relay.New(t, hub.NATSAddr)}
}

func (n name) url() string { return "https://" + n.enroll.Addr }

func (n name) flags() []string {
	return []string{"--heartbeat-interval", "1s", "--public-url", n.url(), "--public-nats-url", "tls://" + n.nats.Addr}
}

func awaitStatus(t *testing.T, scout *programs.Scout, text string) {
	t.Helper()
	rig.Eventually(t, "the status to show "+text, func() bool { return strings.Contains(scout.Do("status").Stdout, text) })
}

func movingTheHub(t *testing.T, page *manual.Page) {
	const heading = "Moving the Hub"
	hub := programs.NewHub(t).Init()
	old, next := nameOf(t, hub), nameOf(t, hub)
	hub.Serve(old.flags()...)
	scout, idle := hub.Connect("--name", "web-01"), hub.Enroll("--name", "idle")

	hub.Stop().OK()
	hub.Serve(next.flags()...)
	idle.Do("rotate").OK()
	hub.Do("signer", "prepare").OK()
	hub.Do("backup", filepath.Join(t.TempDir(), "backup")).OK()
	hub.Do("signer", "switch").OK()
	signed := rig.Must(os.ReadFile(idle.File(".addresses")))
	idle.Do("rotate").OK()
	if string(rig.Must(os.ReadFile(idle.File(".addresses")))) == string(signed) {
		t.Error("the new signer has signed no list")
	}
	idle.Run()
	shows(t, page.Step(onHub(t, hub, nil), heading, 1), "web-01", "idle")

	old.enroll.Block()
	old.nats.Block()
	hub.Stop().OK()
	hub.Serve(next.flags()...)
	awaitStatus(t, scout, fmt.Sprintf("set hub_url = %q", next.url()))
	rig.Eventually(t, "the host to be healthy", func() bool { return scout.Do("status", "--check").Exit == 0 })
	shows(t, page.Step(onHub(t, hub, nil), heading, 2), "hub_url_failed")
	shows(t, scout.Do("status"), "hub in use", "hub_url_failed")
	shows(t, scout.Do("doctor"), "does not work", next.url()+" is the pinned Hub")
	scout.Do("rotate").OK()
	idle.Stop().OK()
	idle.Do("rotate").OK()
	rig.OK(t, os.Remove(idle.File("agent.key")))
	idle.Do("enroll", "--replace", "--token", hub.Invite("--recover", "idle").Token).OK()

	scout.Stop().OK()
	scout.Run("--hub-url", next.url())
	rig.Eventually(t, "the host to be healthy", func() bool { return scout.Do("status", "--check").Exit == 0 })
	shows(t, scout.Do("rotate"), next.url(), "!hub_url_failed")
}

// The host loses the old name before it has heard of the new one, and keeps only NATS.
func TestAHostFollowsAMoveOverNATSAndWarnsWhileItCannotRotate(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t).Init()
	old, next := nameOf(t, hub), nameOf(t, hub)
	scout := hub.Serve(old.flags()...).Connect()
	hub.Stop().OK()
	old.enroll.Block()
	next.enroll.Block()
	hub.Serve(name{next.enroll, old.nats}.flags()...)
	awaitStatus(t, scout, "none of the Hub's addresses works")
	scout.AwaitConnected(true)
	if result := scout.Do("status", "--check"); result.Exit != int(fault.Unreachable) && result.Exit != int(fault.Transport) {
		t.Errorf("status --check gave %+v", result)
	}

	scout.Stop().OK()
	hub.Stop().OK()
	next.enroll.Heal()
	old.nats.Block()
	hub.Serve(next.flags()...)
	scout.Run().AwaitConnected(true) // by the stored list, and the broker that the new name gives
	shows(t, scout.Do("rotate"), "hub_url_failed", next.url())
}
