package cluster

import (
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swarm"
)

var scouts = flag.Int("scouts", 24, "how many Scouts stay connected while the Hubs are killed or sick; the full form has 500")

const (
	// Each token is raced for by one key more than it allows.
	usesEach = 2
	rounds   = 2 // at a time
	pause    = 100 * time.Millisecond
)

// load enrolls steadily through the balancer, and remembers what it was told.
type load struct {
	c     *cluster
	store *sqlstore.Store
	// slowest is the longest that one enrollment took, with its retries.
	slowest, done atomic.Int64

	mu      sync.Mutex
	granted map[lineage.Digest][]client
}

// round lets every request run to its verdict, so that all that the Hubs stored was acknowledged.
func (l *load) round(ctx context.Context) {
	grant := lineage.TokenRecord{Uses: usesEach, CreatedAt: time.Now(), ExpiresAt: time.Now().Add(time.Hour)}
	token := grant.Mint()
	if l.store.AddToken(ctx, grant, audit.Origin{Actor: "test"}.Did("token.create", time.Now(), "")) != nil {
		return // the database is unavailable
	}
	var racers sync.WaitGroup
	for range usesEach + 1 {
		racers.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, rig.Timeout)
			defer cancel()
			request, began := apply(string(token)), time.Now()
			h, err := request.insist(ctx, l.c.front("7443"))
			if err != nil {
				if fault.CodeOf(err) != fault.TokenSpent && l.c.t.Context().Err() == nil {
					l.c.t.Errorf("an enrollment: %v", err)
				}
				return
			}
			l.mu.Lock()
			l.granted[grant.Digest] = append(l.granted[grant.Digest], h)
			l.slowest.Store(max(l.slowest.Load(), int64(time.Since(began))))
			l.mu.Unlock()
			l.done.Add(1)
			// Had its record been lost, this first use would show as an adoption.
			if _, err := h.policy(ctx, l.c.front("7443")); fault.KindOf(err) == fault.Denied {
				l.c.t.Errorf("a new certificate: %v", err)
			}
		})
	}
	racers.Wait()
}

func (l *load) awaitProgress() {
	l.c.t.Helper()
	from := l.done.Load()
	rig.Eventually(l.c.t, "enrollment to go on", func() bool { return l.done.Load() > from+rounds*usesEach })
}

func TestAFleetOutlivesTheDeathOfEachHubAndOfPostgreSQL(t *testing.T) {
	t.Parallel()
	c := start(t)
	fleet := swarm.New(t, c.hubs[0].Invite("--label", "fleet=steady", "--uses", fmt.Sprint(*scouts))).Add(*scouts)
	l := &load{c: c, store: rig.Must(sqlstore.Open(t.Context(), c.database)), granted: map[lineage.Digest][]client{}}
	defer l.store.Close()

	var work sync.WaitGroup
	working, stop := context.WithCancel(t.Context())
	t.Cleanup(work.Wait)
	defer stop()
	for range rounds {
		work.Go(func() { periodic.Every(working, pause, func() { l.round(t.Context()) }) })
	}
	rotations := 0
	work.Go(func() {
		turn := 0
		periodic.Every(working, 5*pause, func() {
			if turn++; fleet.Scouts[turn%*scouts].Rotate(t.Context(), "") == nil {
				rotations++
			}
		})
	})
	// A Scout may not know yet that its Hub is dead, so the living must count it too.
	awaitAll := func(what string, since time.Time) {
		t.Helper()
		rig.Eventually(t, "every Scout to be back after "+what, func() bool {
			connected := 0
			for _, h := range c.hubs {
				connected += max(h.gauge("connected_scouts"), 0)
			}
			return connected >= *scouts && fleet.Connected() == *scouts
		})
		back := time.Since(since)
		l.awaitProgress()
		t.Logf("after %s, all %d Scouts were connected in %.1f s, and enrollment went on in %.1f s", what, *scouts, back.Seconds(), time.Since(since).Seconds())
	}

	l.awaitProgress()
	for i, h := range c.hubs {
		what := fmt.Sprintf("the death of Hub %d with %d Scouts", i+1, h.gauge("connected_scouts"))
		h.Kill()
		awaitAll(what, time.Now())
		h.Start()
		c.awaitMesh()
		c.awaitBalanced(h)
	}
	crashed := time.Now()
	c.postgres.Crash()
	for _, h := range c.hubs {
		h.awaitProbe(http.StatusServiceUnavailable)
	}
	c.postgres.Resume()
	awaitAll(fmt.Sprintf("a crash of PostgreSQL, which was down for %.1f s", time.Since(crashed).Seconds()), crashed)

	stop()
	work.Wait()
	t.Logf("%d enrollments, of which the slowest took %.1f s, and %d rotations", l.done.Load(), time.Duration(l.slowest.Load()).Seconds(), rotations)
	if rotations == 0 {
		t.Error("no Scout rotated")
	}
	l.audit(fleet)
}

// awaitBalanced waits until the balancer sends connections to a Hub.
func (c *cluster) awaitBalanced(h *member) {
	c.t.Helper()
	own, _ := served(h.EnrollAddr)
	var probes []*tls.Conn
	rig.Eventually(c.t, "the balancer to take a Hub back", func() bool {
		// They stay open, or all could go to some other Hub that has the fewest.
		probes = append(probes, rig.Must(tls.Dial("tcp", c.front("7443"), trustAny())))
		return probes[len(probes)-1].ConnectionState().PeerCertificates[0].Equal(own)
	})
	for _, probe := range probes {
		probe.Close()
	}
}

// audit holds what the hosts were told against what the Hubs know.
func (l *load) audit(fleet *swarm.Swarm) {
	t, first := l.c.t, l.c.hubs[0]
	first.Do("agent", "command", "--label", "fleet=steady", "ping", "--timeout", rig.Timeout.String()).OK()
	agents := map[identity.AgentID]programs.Agent{}
	for _, agent := range first.Agents() {
		if agents[identity.AgentID(agent.ID)] = agent; len(agent.Flags) > 0 || agent.Status != "active" {
			t.Errorf("flagged or not active: %+v", agent)
		}
	}
	if want := *scouts + int(l.done.Load()); len(agents) != want {
		t.Errorf("there are %d agents, and %d were acknowledged", len(agents), want)
	}
	for digest, hosts := range l.granted {
		if used := rig.Must(l.store.Token(t.Context(), digest)).Used; used != usesEach || len(hosts) != usesEach {
			t.Errorf("a token for %d was used %d times, and granted to %d", usesEach, used, len(hosts))
		}
		for _, h := range hosts {
			if agents[h.id].Serial != pki.SerialOf(h.Cert).String() {
				t.Errorf("the enrollment of %s is lost: %+v", h.id, agents[h.id])
			}
		}
	}
	for _, scout := range fleet.Scouts {
		if status := scout.Status(); agents[status.AgentID].Serial != status.Serial.String() {
			t.Errorf("a Scout has %s, and the Hubs know %+v", status.Serial, agents[status.AgentID])
		}
	}
	if events := slices.Concat(first.Events("--action", "agent.adopt"), first.Events("--action", "agent.flag")); len(events) > 0 {
		t.Errorf("by mistake: %v", events)
	}
}
