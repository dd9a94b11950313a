package cluster

import (
	"flag"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/postgres"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/records"
	"cyphers.example/scout/test/rig/relay"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swarm"
)

var (
	full = flag.Bool("full", false, "give every sickness to each Hub in turn, and some to two at once")
	only = flag.String("sickness", "", "give only the sicknesses whose names match this pattern")
)

// campaign makes the Hubs of a cluster sick while a fleet uses them.
type campaign struct {
	*cluster
	balanced bool
	targets  []*target
	standby  func() *postgres.Server
	pooler   func() string

	traffic *traffic
	revoked []client
}

func TestSickHubsCannotHurtTheFleet(t *testing.T) {
	t.Parallel()
	// Each episode has a sickness for one Hub, or for two.
	episodes, turns, ticks, atOnce := [][]sickness{{daysAhead}, {frozen}, {databaseLost}}, 1, 3, 2
	if *full {
		episodes, turns, ticks, atOnce = [][]sickness{
			{twoHoursAhead}, {daysAhead}, {frozen}, {databaseLost}, {databaseFrozen}, {cutOffStarting}, {cutOffWriting},
			{onStandby}, {pooled}, {keyUnavailable}, {diskFull},
			{frozen, frozen}, {twoHoursAhead, twoHoursAhead}, {databaseLost, frozen}, {keyUnavailable, databaseFrozen},
		}, 3, 12, 8
	}
	for name, balanced := range map[string]bool{"behind HAProxy": true, "with address records": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			began, c := time.Now(), newCampaign(t, balanced)
			phases := []*phase{c.traffic.phase}
			stop := c.traffic.start(atOnce)
			c.traffic.await(ticks)
			for i, episode := range episodes {
				var names []string
				for _, s := range episode {
					names = append(names, s.name)
				}
				p := &phase{name: strings.Join(names, " + ")}
				if !regexp.MustCompile(*only).MatchString(p.name) {
					continue
				}
				phases = append(phases, p)
				c.traffic.locked(func() { c.traffic.phase = p })
				for turn := 0; turn < turns && (turn == 0 || len(episode) == 1); turn++ {
					c.endure(episode, i+turn, ticks)
				}
			}
			stop()
			for _, p := range phases {
				t.Logf("%s: of %d each, the slowest enrollment took %.1f s, and the slowest rotation %.1f s", p.name, p.ticks, p.enrollment.Seconds(), p.rotation.Seconds())
			}
			c.checkAgents()
			c.checkAuditLog(began)
			t.Logf("%d enrollments, %d rotations and %d revocations", len(c.traffic.enrolled), c.traffic.rotations, len(c.revoked))
		})
	}
}

// newCampaign gives the Hubs one name, so that Scouts learn no address that leads around the balancer or the records.
func newCampaign(t *testing.T, balanced bool) *campaign {
	c := &campaign{cluster: plan(t), balanced: balanced}
	c.standby = sync.OnceValue(c.postgres.Standby)
	c.pooler = sync.OnceValue(func() string { return c.postgres.PgBouncer(c.database, "transaction") })
	host, token, first := "127.0.0.1", softhsm.New(t), c.hubs[0]
	if !balanced {
		host = records.New(t, "127.0.0.11", "127.0.0.12", "127.0.0.13").Host
	}
	first.Env = append(first.Env, token.Env())
	first.Do("init", "--host", host, "--ca-key-store", string(token.Store())).OK()
	first.giveKeys(c.hubs[1:]...)
	for i, member := range c.hubs {
		h := &target{member: member, name: fmt.Sprint("hub", i+1), network: relay.New(t, c.postgres.Addr), token: token.Replica()}
		h.Env = append(h.Env, h.token.Env())
		h.use(strings.Replace(c.database, c.postgres.Addr, h.network.Addr, 1) + "?application_name=" + h.name).SetClock(0).Start()
		c.targets = append(c.targets, h)
	}
	if c.awaitMesh(); balanced {
		c.balance()
	}
	fleet := swarm.New(t, first.Invite("--uses", "10000", "--ttl", "2h")).Add(*scouts)
	c.traffic = &traffic{t: t, fleet: fleet, dir: t.TempDir(), phase: &phase{name: "all well"}}
	return c
}

// endure makes Hubs sick, from the first on, and cures them only once every request of that time has its answer.
// Meanwhile it revokes an agent that is connected to all of them.
func (c *campaign) endure(episode []sickness, first, ticks int) {
	t, hub := c.t, func(i int) *target { return c.targets[(first+i)%len(c.targets)] }
	well := hub(2)
	doomed := apply(well.Invite().Token).granted(t, well.EnrollAddr)
	links := []ports.BrokerLink{doomed.link(t, hub(0).member), doomed.link(t, hub(1).member), doomed.link(t, well.member)}
	awaitCut := func(i int) {
		rig.Eventually(t, hub(i).name+" to cut the revoked agent", func() bool { return links[i].Alive().Err() != nil })
	}

	var cures []func()
	for i, s := range episode {
		t.Logf("%s %s: %s", time.Now().Format(time.TimeOnly), hub(i).name, s.name)
		cures = append(cures, s.begin(c, hub(i)))
		if s.restarts && !s.stopped {
			links[i] = doomed.link(t, hub(i).member)
		}
	}
	for i, s := range episode {
		if s.warning != "" {
			hub(i).awaitWarning(s.warning, http.StatusServiceUnavailable)
		}
	}
	for i, link := range links {
		if stopped := i < len(episode) && episode[i].stopped; !stopped && link.Alive().Err() != nil {
			t.Errorf("%s cut an agent that was not revoked", hub(i).name)
		}
	}
	well.Do("agent", "revoke", string(doomed.id)).OK()
	c.revoked = append(c.revoked, doomed)
	for i := range links {
		if i >= len(episode) || !episode[i].stopped {
			awaitCut(i)
		}
	}
	c.traffic.await(ticks)

	for i, s := range episode {
		if s.warning != "" && !hub(i).warns(s.warning) {
			t.Errorf("%s has stopped warning of %s", hub(i).name, s.warning)
		}
	}
	for _, cure := range cures {
		cure()
	}
	for i := range episode {
		awaitCut(i)
		if hub(i).awaitWell(); c.balanced {
			c.awaitBalanced(hub(i).member)
		}
	}
	c.awaitMesh()
}

// checkAgents holds what the hosts were told against what the Hubs know.
func (c *campaign) checkAgents() {
	t, fleet := c.t, c.traffic.fleet
	agents := map[string]programs.Agent{}
	rig.Eventually(t, "every Scout to be connected, and nobody else", func() bool {
		connected := 0
		for _, agent := range c.hubs[0].Agents() {
			if agents[agent.ID] = agent; agent.Connected {
				connected++
			}
		}
		return connected == *scouts && fleet.Count(func(s agent.Status) bool { return s.Connected && agents[string(s.AgentID)].Connected }) == *scouts
	})
	hosts := slices.Clone(c.traffic.enrolled)
	for _, scout := range fleet.Scouts {
		hosts = append(hosts, scout.Status())
	}
	if want := len(hosts) + len(c.revoked); len(agents) != want {
		t.Errorf("there are %d agents, and %d were acknowledged", len(agents), want)
	}
	for _, host := range hosts {
		if known := agents[string(host.AgentID)]; known.Serial != host.Serial.String() || known.Status != "active" || len(known.Flags) > 0 {
			t.Errorf("a host has %s, and the Hubs know %+v", host.Serial, known)
		}
	}
	for _, host := range c.revoked {
		if known := agents[string(host.id)]; known.Status != "revoked" {
			t.Errorf("a revocation is lost: %+v", known)
		}
	}
}

// checkAuditLog wants one event for each thing that was done, dated by the right clock.
func (c *campaign) checkAuditLog(began time.Time) {
	events := map[audit.Action][]audit.Event{}
	for _, event := range c.hubs[0].Events() {
		events[event.Action] = append(events[event.Action], event)
		if event.At.Before(began.Add(-time.Minute)) || time.Until(event.At) > time.Minute {
			c.t.Errorf("dated by a wrong clock: %+v", event)
		}
	}
	for action, want := range map[audit.Action]int{
		"ca.found": 1, "agent.enroll": *scouts + len(c.traffic.enrolled) + len(c.revoked), "agent.rotate": c.traffic.rotations,
		"agent.revoke": len(c.revoked), "agent.adopt": 0, "agent.flag": 0, "audit.expire": 0, "cert.expire": 0,
	} {
		if got := events[action]; len(got) != want {
			c.t.Errorf("the audit log has %d of %s, want %d; the first are %+v", len(got), action, want, got[:min(len(got), 5)])
		}
	}
}
