package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/relay"
)

// slowHub is a Hub with a relay before each port, and a host that has enrolled.
type slowHub struct {
	*programs.Hub
	enroll, nats *relay.Relay
	scout        *programs.Scout
}

func startSlow(t *testing.T) slowHub {
	h := slowHub{Hub: programs.NewHub(t).Init()}
	h.enroll, h.nats = relay.New(t, h.EnrollAddr), relay.New(t, h.NATSAddr)
	h.Serve("--public-url", "https://"+h.enroll.Addr, "--public-nats-url", "tls://"+h.nats.Addr)
	h.scout = h.Enroll()
	return h
}

// applyPolicy publishes a policy of about this size once signed.
func (h slowHub) applyPolicy(t *testing.T, size int) {
	var accept strings.Builder
	for i := 0; accept.Len() < size*3/4; i++ {
		fmt.Fprintf(&accept, `"spiffe://scout.internal/service/%0200d",`, i)
	}
	file := filepath.Join(t.TempDir(), "rules.json")
	rules := `{"rules":[{"resource":"spiffe://scout.internal/agent/*","accept":[` + accept.String() + `"spiffe://scout.internal/hub"],"revocation_check":"required"}]}`
	rig.OK(t, os.WriteFile(file, []byte(rules), 0o600))
	h.Do("policy", "apply", file).OK()
}

func (h slowHub) awaitPolicyAfter(t *testing.T, version int64) {
	began := time.Now()
	rig.Eventually(t, "the policy to arrive", func() bool {
		time.Sleep(500 * time.Millisecond) // each look starts a process
		return h.scout.Status().PolicyVersion > version
	})
	t.Logf("it arrived after %.0f s", time.Since(began).Seconds())
}

// In both forms the reply takes longer than the Hub has to answer, and than several heartbeat intervals.
func TestALargePolicyComesOnceWithAHeartbeatOnASlowLink(t *testing.T) {
	t.Parallel()
	h, bytes := startSlow(t), size(60_000, 240_000)
	before := h.scout.Status().PolicyVersion
	h.Do("settings", "set", "heartbeat_interval", "1s").OK()
	h.applyPolicy(t, bytes)
	h.enroll.Block() // or the check at start would fetch the policy there
	h.nats.Throttle(size(64_000, 256_000))
	h.scout.Run()
	h.awaitPolicyAfter(t, before)
	h.nats.Heal()
	h.Do("agent", "command", "--all", "ping").OK() // it comes behind any further copy
	if sent := h.nats.Sent(); sent < bytes || sent > bytes*3/2 || h.nats.Accepted() != 1 {
		t.Errorf("%d bytes came over %d connections, for a policy of %d", sent, h.nats.Accepted(), bytes)
	}
}

func TestALargePolicyIsPushedOnASlowLink(t *testing.T) {
	t.Parallel()
	h := startSlow(t)
	before := h.scout.Run().AwaitConnected(true).PolicyVersion
	h.nats.Throttle(size(256_000, 32_000))
	h.applyPolicy(t, size(60_000, 240_000))
	h.awaitPolicyAfter(t, before)
	h.Do("agent", "command", "--all", "ping", "--timeout", "3m").OK()
	if h.nats.Accepted() != 1 {
		t.Errorf("Scout made %d connections", h.nats.Accepted())
	}
	if *full { // a stall takes a heartbeat's interval and 35 s to show
		h.nats.Silence()
		rig.Eventually(t, "Scout to give the connection up", func() bool { return h.nats.Accepted() > 1 })
	}
}

func TestRotationSucceedsOnASlowLink(t *testing.T) {
	t.Parallel()
	h := startSlow(t)
	h.applyPolicy(t, size(20_000, 240_000))
	before := h.scout.Run().AwaitConnected(true)
	h.enroll.Throttle(32_000)
	began := time.Now()
	h.scout.Do("rotate").OK()
	t.Logf("it took %.0f s", time.Since(began).Seconds())
	if h.scout.Status().Serial == before.Serial {
		t.Error("the certificate is the old one")
	}
}

func TestALargeReportArrivesOnASlowLink(t *testing.T) {
	t.Parallel()
	h := startSlow(t)
	h.Do("settings", "set", "heartbeat_interval", "1s").OK()
	h.scout.Run().AwaitConnected(true)
	h.nats.Throttle(32_000)
	report := h.scout.Command("report", "large", "--timeout", "2m")
	report.Stdin = `"` + strings.Repeat("x", size(28_000, 240_000)) + `"`
	if report.Run(t).OK(); h.nats.Accepted() != 1 {
		t.Errorf("Scout made %d connections", h.nats.Accepted())
	}
}
