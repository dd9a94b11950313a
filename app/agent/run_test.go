package agent_test

import (
	"context"
	"encoding/json"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// running runs a test on fake time, with a host that is connected.
func running(t *testing.T, life time.Duration, test func(*testing.T, *lyingHub, *scout)) {
	synctest.Test(t, func(t *testing.T) {
		hub := newHub(t)
		hub.life = life
		h := newHost(t, hub)
		h.Start()
		pass(0)
		h.healthy()
		test(t, hub, h)
	})
}

func wantIssued(t *testing.T, hub *lyingHub, least, most int) {
	t.Helper()
	if n := hub.count("issued"); n < least || n > most {
		t.Fatalf("%d certificates were issued, want %d to %d", n, least, most)
	}
}

func TestRotationComesOnTimeAndReconnects(t *testing.T) {
	for _, life := range []time.Duration{10 * time.Second, time.Hour, 14 * span.Day} {
		running(t, life, func(t *testing.T, hub *lyingHub, h *scout) {
			for issued := 1; issued <= 2; issued++ {
				pass(time.Until(h.Status().RotateAfter) - time.Millisecond)
				wantIssued(t, hub, issued, issued)
				pass(2 * time.Millisecond)
				wantIssued(t, hub, issued+1, issued+1)
				h.healthy()
				if !hub.live().cert.Equal(h.Stored().Cert) {
					t.Error("NATS still uses the old certificate")
				}
			}
		})
	}
}

func TestAHostThatSleptRotatesWithinAMinuteOfWaking(t *testing.T) {
	running(t, 47*span.Day, func(t *testing.T, hub *lyingHub, h *scout) {
		hub.do(func() {
			hub.skew = 40 * span.Day
			hub.setRules(ruleOf(policy.NoCheck))
		})
		h.Slept.Store(int64(40 * span.Day))
		pass(time.Minute)
		wantIssued(t, hub, 2, 2)
		h.healthy()
	})
}

func TestAWrongClockMakesNoRotationLoop(t *testing.T) {
	const life, interval = time.Hour, 450 * time.Second
	for _, skew := range []time.Duration{50 * time.Minute, -50 * time.Minute, 20 * span.Day, -span.Day} {
		running(t, life, func(t *testing.T, hub *lyingHub, h *scout) {
			h.Skew.Store(int64(skew))
			pass(time.Minute)
			wantIssued(t, hub, 2, 2)
			pass(4 * interval)
			wantIssued(t, hub, 2, 6)
			h.Skew.Store(0)
			pass(2 * time.Minute)
			h.healthy()
		})
	}
}

func TestAClockThatIsALittleOffChangesNothing(t *testing.T) {
	for _, skew := range []time.Duration{50 * time.Minute, -50 * time.Minute} {
		running(t, 47*span.Day, func(t *testing.T, hub *lyingHub, h *scout) {
			h.Skew.Store(int64(skew))
			pass(time.Minute)
			rig.OK(t, h.rotate())
			pass(7 * time.Hour)
			wantIssued(t, hub, 2, 2)
			h.healthy()
		})
	}
}

func TestAHostOutlastsAnOutageThatOutlastsItsCertificate(t *testing.T) {
	running(t, time.Hour, func(t *testing.T, hub *lyingHub, h *scout) {
		hub.outage(errDown)
		pass(2 * time.Hour)
		h.warns(agent.CertificateExpired)
		h.warns(agent.NotConnected)
		fails(t, h.Status().Healthy(), fault.Trust, "expired")

		var tries []time.Time
		hub.do(func() { tries = slices.Clone(hub.calls["connect"]) })
		for i := range tries[1:] {
			if gap := tries[i+1].Sub(tries[i]); gap > time.Minute {
				t.Errorf("%s between two tries", gap)
			}
		}
		if len(tries) > 400 { // full jitter makes it about 240
			t.Errorf("%d tries in two hours", len(tries))
		}
		hub.outage(nil)
		pass(time.Minute)
		h.healthy()
	})
}

func TestADeniedRotationIsRetriedWithTheOldCertificateInUse(t *testing.T) {
	running(t, time.Hour, func(t *testing.T, hub *lyingHub, h *scout) {
		hub.do(func() { hub.refusal = fault.Denied.Errorf("no") })
		pass(50 * time.Minute)
		h.warns(agent.RotationFailed)
		if tries := hub.count("enroll"); tries < 5 || tries > 40 || !h.Status().Connected {
			t.Errorf("%d tries, connected: %t", tries, h.Status().Connected)
		}
		hub.do(func() { hub.refusal = nil })
		pass(5 * time.Minute)
		wantIssued(t, hub, 2, 2)
		h.healthy()
	})
}

func TestRunWaitsForTheHubAsLongAsItIsToldTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := newHub(t)
		hub.down = errDown.RetryAfter(10 * time.Minute)
		h := newHost(t, hub)
		unchanged := h.unchanged(true)
		h.Start()
		pass(time.Second)
		h.warns(agent.NotEnrolled)
		unchanged()
		hub.outage(nil)
		pass(9 * time.Minute)
		wantIssued(t, hub, 0, 0)
		pass(2 * time.Minute)
		h.healthy()
	})
}

func TestRunDoesNotWaitForATokenThatIsRefused(t *testing.T) {
	hub := newHub(t)
	hub.refusal = fault.Denied.Errorf("expired").Code(fault.TokenExpired)
	fails(t, newHost(t, hub).Run(t.Context(), func() { t.Error("it reported ready") }), fault.Denied, "expired")
}

func TestAFullDiskIsWaitedOut(t *testing.T) {
	running(t, time.Hour, func(t *testing.T, hub *lyingHub, h *scout) {
		h.Disk.SetFull(true)
		unchanged := h.unchanged(true)
		hub.do(func() { hub.setRules(ruleOf(policy.NoCheck)) })
		hub.live().onPolicy(hub.policy)
		pass(45 * time.Minute)
		h.warns(agent.StorageFailed)
		unchanged()
		if status := h.Status(); status.PolicyVersion != hub.version || !status.Connected {
			t.Errorf("got %+v", status)
		}
		h.Disk.SetFull(false)
		pass(5 * time.Minute)
		wantIssued(t, hub, 2, 2)
		h.healthy()
	})
}

func TestADeviceThatIsUnavailableAtStartIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := enrolledHost(t, newHub(t))
		h.device.Trouble.Store(errUnavailable)
		h.restart().Start()
		pass(time.Hour)
		h.warns(agent.KeyStoreFailed)
		h.device.Trouble.Store(nil)
		pass(5 * time.Minute)
		h.healthy()
	})
}

func TestARejectedPINIsTriedOnceAndEndsTheRun(t *testing.T) {
	for _, atStart := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			hub := newHub(t)
			h := enrolledHost(t, hub)
			if atStart {
				h.device.Trouble.Store(errPIN)
			}
			stop := h.restart().Start()
			pass(time.Second)
			h.device.Trouble.Store(errPIN)
			hub.outage(errDown)
			hub.outage(nil)
			pass(span.Day)
			if tries := h.device.Tries.Load(); tries != 1 || h.Status().Running {
				t.Errorf("%d tries, running: %t", tries, h.Status().Running)
			}
			fails(t, stop(), fault.KeyStore, "wrong PIN")
		})
	}
}

// slowBroker takes a while to judge a login.
type slowBroker struct{ *lyingHub }

func (b slowBroker) Connect(ctx context.Context, url string, id identity.AgentID, handshake ports.Handshake) (ports.BrokerLink, error) {
	time.Sleep(time.Second)
	return b.lyingHub.Connect(ctx, url, id, handshake)
}

func TestALoginThatARotationOvertakesIsRepeatedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := newHub(t)
		h := newHost(t, hub)
		h.Config.Broker = slowBroker{hub}
		rig.OK(t, h.restart().enroll())
		h.Start()
		pass(0)
		rig.OK(t, h.Rotate(t.Context(), ""))
		pass(2 * time.Second)
		h.healthy()
		if logins := hub.count("connect"); logins != 2 || !hub.live().cert.Equal(h.Stored().Cert) {
			t.Errorf("after %d logins, NATS uses %s", logins, pki.SerialOf(hub.live().cert))
		}
	})
}

func TestABrokerThatRefusesIsTriedUntilItIsPutRight(t *testing.T) {
	running(t, 47*span.Day, func(t *testing.T, hub *lyingHub, h *scout) {
		hub.do(func() { hub.brokerDown, hub.info.Brokers = fault.Denied.Errorf("no"), []string{"tls://moved.test:1"} })
		hub.live().Close()
		pass(10 * time.Minute)
		h.warns(agent.NotConnected)
		if brokers := h.Stored().State.Brokers; !slices.Equal(brokers, hub.info.Brokers) {
			t.Errorf("the stored brokers are %v", brokers)
		}
		hub.do(func() { hub.brokerDown = nil })
		pass(time.Minute)
		h.healthy()
	})
}

func TestAHubThatRestartsGetsOneHandshakeFromAHost(t *testing.T) {
	running(t, 47*span.Day, func(t *testing.T, hub *lyingHub, h *scout) {
		hub.do(func() { hub.down = fault.Unreachable.Errorf("refused") })
		hub.live().Close()
		pass(10 * time.Second)
		h.warns(agent.NotConnected)
		hub.do(func() { hub.down = nil })
		dials := hub.count("info")
		pass(time.Minute)
		if h.healthy(); hub.count("info") > dials {
			t.Error("the enrollment port was visited too")
		}
	})
}

func TestABrokerThatStaysSlowOrBusyIsAskedAbout(t *testing.T) {
	for _, code := range []fault.Code{fault.Slow, fault.Busy} {
		running(t, 47*span.Day, func(t *testing.T, hub *lyingHub, _ *scout) {
			hub.do(func() { hub.brokerDown = fault.Unreachable.Errorf("no answer").Code(code) })
			dials := hub.count("info")
			hub.live().Close()
			if pass(time.Minute); hub.count("info") > dials {
				t.Errorf("%s: it asked during the rush", code)
			}
			if pass(3 * time.Minute); hub.count("info") == dials {
				t.Errorf("%s: it never asked", code)
			}
		})
	}
}

func TestABusyBrokerIsGivenRoomAndTheOtherPortIsLeftAlone(t *testing.T) {
	running(t, 47*span.Day, func(t *testing.T, hub *lyingHub, h *scout) {
		const rounds = 20
		dials, tries := hub.count("info"), 0
		for range rounds {
			hub.do(func() { hub.brokerDown = fault.Unreachable.Errorf("not now").Code(fault.Busy) })
			before := hub.count("connect")
			hub.live().Close()
			pass(8 * time.Second)
			tries += hub.count("connect") - before
			hub.do(func() { hub.brokerDown = nil })
			pass(2 * time.Minute)
			h.healthy()
		}
		// The usual backoff makes at least three tries in that time.
		if asked := hub.count("info") - dials; tries >= 3*rounds || asked > 0 {
			t.Errorf("%d tries in %d rounds, and %d visits to the enrollment port", tries, rounds, asked)
		}
	})
}

func TestAPolicyAppliesToTheLiveConnectionAndNeverDeadlocks(t *testing.T) {
	for _, strict := range []policy.Rules{nil, ruleOf(policy.Required)} {
		running(t, 47*span.Day, func(t *testing.T, hub *lyingHub, h *scout) {
			hub.do(func() { hub.setRules(strict) })
			hub.live().onPolicy(hub.policy)
			pass(0)
			if h.Status().Connected || hub.live().alive.Err() == nil {
				t.Fatal("still connected")
			}
			pass(10 * time.Minute)
			if tries := hub.count("connect"); strict == nil && tries > 1 {
				t.Errorf("%d connections against the policy", tries-1)
			}
			hub.do(func() { hub.setRules(ruleOf(policy.NoCheck)) })
			pass(6 * time.Minute)
			h.healthy()
		})
	}
}

func TestAnExpiredPolicyEndsTheConnection(t *testing.T) {
	running(t, 365*span.Day, func(t *testing.T, _ *lyingHub, h *scout) {
		h.Slept.Store(int64(31 * span.Day))
		pass(time.Minute)
		h.warns(agent.PolicyBlocks)
		if h.Status().Connected {
			t.Error("still connected")
		}
	})
}

func TestOldForgedAndForeignPoliciesAreRefusedAlsoAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := newHub(t)
		h, old := newHost(t, hub), hub.policy
		stop := h.Start()
		pass(0)
		hub.do(func() { hub.setRules(ruleOf(policy.NoCheck)) })
		hub.live().onPolicy(hub.policy)
		pass(0)
		good, version := hub.policy, hub.version
		next := policy.Next(version, domain, nil, time.Now())
		foreign := next
		foreign.TrustDomain = spiffeid.RequireTrustDomainFromString("other.internal")

		for _, bad := range []policy.Signed{old, value(next.Sign(forge.Key(t)))(t), value(foreign.Sign(hub.signer))(t), "junk"} {
			rig.OK(t, stop())
			stop = h.restart().Start()
			pass(0)
			hub.do(func() { hub.policy = bad }) // a fetch brings it too
			hub.live().onPolicy(bad)
			pass(time.Second)
			h.warns(agent.PolicyRefused)
			if status := h.Status(); status.PolicyVersion != version || !status.Connected || h.Stored().State.Policy != good {
				t.Errorf("got %+v", status)
			}
		}
	})
}

func TestAPolicyFromANewSignerIsTakenWithoutReconnecting(t *testing.T) {
	running(t, 47*span.Day, func(t *testing.T, hub *lyingHub, h *scout) {
		hub.do(hub.switchSigner)
		hub.live().onPolicy(hub.policy)
		pass(0)
		h.healthy()
		if last := hub.beats[len(hub.beats)-1]; last.PolicyVersion != hub.version || h.Stored().State.Pins != hub.pins() || hub.count("connect") != 1 {
			t.Errorf("the last heartbeat is %+v, after %d connections", last, hub.count("connect"))
		}
	})
}

func TestANewCAIsNoticedAtTheNextCheck(t *testing.T) {
	running(t, 47*span.Day, func(t *testing.T, hub *lyingHub, h *scout) {
		hub.do(hub.switchCA)
		pass(6 * time.Hour)
		wantIssued(t, hub, 2, 2)
		rig.OK(t, pki.CheckScout(hub.live().cert, hub.ca().Cert))
		h.healthy()
	})
}

func TestARepeatedCommandIsAnsweredAndNotRunAgain(t *testing.T) {
	running(t, 47*span.Day, func(t *testing.T, hub *lyingHub, h *scout) {
		// By this host's clock the deadline is long past.
		rotate := message.Command{ID: "c1", Name: message.Rotate, Deadline: time.Now().Add(-time.Hour), Remaining: span.Span(time.Hour)}
		first := hub.live()
		first.onCommand(rotate)
		first.onCommand(rotate)
		h.Skew.Store(int64(2 * time.Hour))
		pass(59 * time.Minute)
		hub.results["c1"] = nil
		hub.live().onCommand(rotate)
		pass(0)
		wantIssued(t, hub, 2, 2)
		var status agent.Status
		if results := hub.results["c1"]; len(results) != 1 || json.Unmarshal(results[0].Output, &status) != nil ||
			status.Serial != h.Status().Serial || hub.live() == first {
			t.Errorf("the results are %v", results)
		}
	})
}

func TestTheHubCannotMakeAHostRunAnythingElse(t *testing.T) {
	running(t, 47*span.Day, func(t *testing.T, hub *lyingHub, _ *scout) {
		hub.live().onCommand(message.Command{ID: "odd", Name: "reset", Remaining: span.Span(time.Minute)})
		hub.live().onCommand(message.Command{ID: "late", Name: message.Rotate, Deadline: time.Now()})
		pass(time.Second)
		wantIssued(t, hub, 1, 1)
		if odd := hub.results["odd"]; len(odd) != 1 || odd[0].Error == "" || hub.results["late"] != nil {
			t.Errorf("the results are %v", hub.results)
		}
	})
}

func TestAReportIsSentUntilItIsAcknowledged(t *testing.T) {
	running(t, 47*span.Day, func(t *testing.T, hub *lyingHub, h *scout) {
		hub.outage(errDown)
		pass(time.Second)
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		fails(t, h.Report(brief, "disk", []byte("{}")), fault.Unreachable, "the Hub is down")

		done := make(chan error, 1)
		go func() { done <- h.Report(t.Context(), "disk", []byte("{}")) }()
		hub.do(func() { hub.down, hub.loseReply = nil, true })
		pass(2 * time.Minute)
		if len(done) > 0 || hub.count("report") < 2 {
			t.Fatalf("sent %d times, done: %t", hub.count("report"), len(done) > 0)
		}
		hub.do(func() { hub.loseReply = false })
		rig.OK(t, <-done)
	})
}

// A host with no clock of its own boots in the past, where the Hub's certificate may count and today's policy not yet.
func TestAFirstEnrollmentWaitsForTheClockThatItsPolicyNeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := newHub(t)
		hub.skew = 2 * span.Day
		hub.setRules(ruleOf(policy.NoCheck))
		h := newHost(t, hub)
		h.Start()
		pass(time.Second)
		h.warns(agent.NotEnrolled)
		h.Skew.Store(int64(hub.skew))
		pass(time.Minute)
		wantIssued(t, hub, 1, 1)
		h.healthy()
	})
}
