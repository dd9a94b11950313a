package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/postgres"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/relay"
)

// awaitWarning waits until the Hub's metrics, log and probe all show a warning.
func (h *member) awaitWarning(code string, probe int) {
	h.t.Helper()
	rig.Eventually(h.t, "the warning "+code, func() bool { return h.warns(code) && strings.Contains(h.Log(), code) })
	h.awaitProbe(probe)
}

func (h *member) warns(code string) bool { return h.gauge(`warning\{code="`+code+`"\}`) == 1 }

func (h *member) awaitWell() {
	h.t.Helper()
	rig.Eventually(h.t, "the warnings to end", func() bool {
		_, metrics := get(h.metricsAddr, "/metrics")
		return strings.Contains(metrics, "\nscout_hub_ready 1\n") && !strings.Contains(metrics, `code="clock`) && !strings.Contains(metrics, `code="database`)
	})
}

// goesByTheRightTime checks all that a Hub dates, and all that it decides by a date.
func (c *cluster) goesByTheRightTime(h *member, idle *programs.Scout) {
	t, well := c.t, c.hubs[0]
	t.Helper()
	isNow := func(what string, at time.Time) {
		t.Helper()
		if off := time.Since(at); off.Abs() > 5*time.Minute {
			t.Errorf("%s is %s off", what, off)
		}
	}
	own, others := h.Invite("--ttl", "1h"), well.Invite("--ttl", "1h")
	isNow("a token's start", own.ExpiresAt.Add(-time.Hour))
	others.HubURL = "https://" + relay.New(t, h.EnrollAddr).Addr // past the balancer, by a name that the Hub has
	scout := programs.NewScout(t)
	scout.Enroll(others).OK()
	scout.Do("rotate").OK()
	status := scout.Status()
	isNow("the policy's version", time.UnixMilli(status.PolicyVersion))
	isNow("a certificate's start", rig.Must(pki.ParseCertificates(rig.Must(os.ReadFile(scout.File("agent.crt")))))[0].NotBefore.Add(time.Hour))
	_, der := get(h.PKIAddr, pki.CRLPath(rig.Must(pki.ParseFingerprint(own.CA))))
	isNow("the CRL's number", time.UnixMilli(rig.Must(x509.ParseRevocationList([]byte(der))).Number.Int64()))

	h.Do("agent", "prune", "--unseen", "1h").OK()
	for _, id := range []string{status.AgentID, idle.Status().AgentID} {
		agent := h.Agent(id)
		if isNow("the last sighting", agent.LastSeen); agent.Status != "active" || len(agent.Flags) > 0 {
			t.Errorf("the agent is %+v", agent)
		}
	}
	for _, event := range well.Events() {
		if event.Action != "policy.apply" { // one test applies it before the Hub is outvoted
			isNow("the event "+string(event.Action), event.At)
		}
	}
	recovered := apply(h.Invite("--recover", status.AgentID).Token).granted(t, h.EnrollAddr)
	isNow("a recovery's generation", time.UnixMilli(int64(pki.SerialOf(recovered.Cert).Generation())))
}

func TestAHubWithAWrongClockIsNotReadyAndHarmsNobody(t *testing.T) {
	t.Parallel()
	c := plan(t).bootstrap()
	sick := c.hubs[2]
	sick.SetClock(0)
	c.serve()
	idle := c.hubs[0].Enroll()

	sick.SetClock(2 * time.Minute)
	sick.awaitWarning("clock_skewed", http.StatusOK)
	c.step("a jump", func() {
		sick.SetClock(400 * span.Day)
		c.goesByTheRightTime(sick, idle) // also before it has compared the clocks again
		sick.awaitWarning("clock_wrong", http.StatusServiceUnavailable)
	})
	for _, offset := range []time.Duration{2 * time.Hour, -2 * time.Hour, 400 * span.Day, -400 * span.Day} {
		c.step("a restart at "+offset.String(), func() {
			sick.Stop().OK()
			sick.SetClock(offset).Serve()
			sick.awaitWarning("clock_wrong", http.StatusServiceUnavailable)
			c.goesByTheRightTime(sick, idle)
		})
	}
	if status := sick.Do("ca", "status").OK().Stdout; !strings.Contains(status, "behind the database's") {
		t.Errorf("ca status:\n%s", status)
	}
	c.hubs[0].awaitWell()
	sick.SetClock(0)
	sick.awaitWell()
}

func TestTheFleetGoesOnWhileTheDatabasesClockIsWrong(t *testing.T) {
	t.Parallel()
	c := plan(t)
	postgres.SetClock(t, c.database, 0)
	c.bootstrap().serve()
	first, idle := c.hubs[0], c.hubs[0].Enroll()

	postgres.SetClock(t, c.database, 400*span.Day)
	for _, h := range c.hubs {
		h.awaitWarning("database_clock_wrong", http.StatusOK)
	}
	c.goesByTheRightTime(c.hubs[1], idle)

	// A Hub on its own cannot tell whose clock is wrong.
	c.hubs[1].Stop().OK()
	c.hubs[2].Stop().OK()
	idle.Do("rotate").OK()
	version := idle.Status().PolicyVersion
	first.Stop().OK()
	first.Serve()
	first.awaitWarning("clock_wrong", http.StatusServiceUnavailable)
	rig.Eventually(t, "a rotation through the balancer", func() bool { return idle.Do("rotate").Exit == 0 })
	if now := idle.Status().PolicyVersion; now != version {
		t.Errorf("the policy's version went from %d to %d", version, now)
	}
}

func TestAHubThatStartsAloneWithAWrongClockPrunesNothingAndIsOutvotedLater(t *testing.T) {
	t.Parallel()
	c := plan(t).bootstrap()
	well, sick := c.hubs[0], c.hubs[1]
	well.Serve()
	idle, invitation := programs.NewScout(t), well.Invite()
	c.balance()
	idle.Enroll(invitation).OK()
	well.Stop().OK()

	sick.SetClock(400 * span.Day).Serve()
	sick.awaitWarning("clock_wrong", http.StatusServiceUnavailable)
	sick.Do("agent", "prune", "--unseen", "90d").OK()
	rules := write(t, sick.Do("policy", "show", "--json").OK().Stdout)
	sick.Do("policy", "apply", rules).OK()
	well.Serve()
	rig.Eventually(t, "it to replace its certificate", func() bool {
		cert, _ := served(sick.EnrollAddr)
		return pki.ValidityOf(cert).Covers(time.Now())
	})
	well.awaitWell()
	rig.Eventually(t, "a rotation through the balancer", func() bool { return idle.Do("rotate").Exit == 0 })
	c.goesByTheRightTime(sick, idle)
}

func TestTheBalancerDoesNotFavorAHubThatScoutsHangUpOn(t *testing.T) {
	t.Parallel()
	c := start(t)
	// Two Hubs have long connections, and the third has none.
	shunned, _ := served(c.hubs[2].EnrollAddr)
	c.awaitBalanced(c.hubs[0])
	c.awaitBalanced(c.hubs[1])
	var got int
	for range 30 {
		conn := rig.Must(tls.Dial("tcp", c.front("7443"), trustAny()))
		defer conn.Close()
		if conn.ConnectionState().PeerCertificates[0].Equal(shunned) {
			conn.Close()
			got++
		}
	}
	if got > 15 {
		t.Errorf("it got %d of 30 connections", got)
	}
}
