package svids_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"slices"
	"testing"
	"time"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/app/agent/svids"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
)

const overdue = message.WorkloadRenewalOverdue

var errSick = fault.Unreachable.Errorf("this Hub is sick").Code(fault.Unavailable)

func TestWithoutRulesThereIsNoRequestFileOrWarning(t *testing.T) {
	run(t, "", func(w *world) {
		pass(7 * time.Hour)
		w.reboot()
		pass(time.Minute)
		if w.net.Count(hubtest.Manifest)+w.net.Count(hubtest.Trust) > 0 || w.hasFile() || !w.snapshot().Ready || w.Status().Workloads != nil {
			w.t.Errorf("%d manifests, a file: %t, %+v", w.net.Count(hubtest.Manifest), w.hasFile(), w.snapshot())
		}
		rig.OK(w.t, w.Status().Healthy())
		w.set(hubtest.Faults{Down: true})
		if w.reboot(); w.snapshot().Ready {
			w.t.Error("a host that has heard from no Hub is sure that it has no identities")
		}
	})
}

func TestRenewalLeavesTwoThirdsAtEveryMoment(t *testing.T) {
	run(t, "logs shop", func(w *world) {
		issued, trusts, first := w.requests(hubtest.Certificate), w.requests(hubtest.Trust), w.svid("shop")
		for range 200 {
			pass(life / 100)
			if margin := time.Until(w.Status().WorkloadsValidUntil); margin < life*2/3-time.Second {
				w.t.Fatalf("the margin is %s", margin)
			}
			w.warns()
		}
		// A certificate starts a tenth of its life early, so it is in use for 11 to 14 minutes.
		if issued() < 2*8 || issued() > 2*11 || trusts() > 0 || pki.SameKey(first.Key.Public(), w.svid("shop").Key.Public()) {
			w.t.Errorf("%d certificates and %d bundles were fetched, or the key stayed", issued(), trusts())
		}
	})
}

func TestAnOutageIsServedUntilExpiryAndEndsUnaided(t *testing.T) {
	run(t, "shop", func(w *world) {
		before := w.snapshot()
		leaf := w.leaf("shop")
		w.set(hubtest.Faults{Down: true})
		pass(life / 4)
		w.warns(svids.UpdateFailed)
		w.reboot()
		if after := w.snapshot(); !w.leaf("shop").Equal(leaf) || !pki.SameKey(w.svid("shop").Key.Public(), leaf.PublicKey) ||
			after.Bundle.Version != before.Bundle.Version || len(after.CRLs) != 1 {
			w.t.Fatal("a restart serves something else")
		}
		pass(time.Until(leaf.NotAfter) - time.Millisecond)
		w.serves("shop")
		w.says(w.warns(overdue, svids.UpdateFailed), "overdue")
		_, changed := w.Workloads().Workloads()
		pass(time.Millisecond)
		<-changed
		w.serves("")
		w.says(w.warns(overdue, svids.UpdateFailed), "expired")
		w.set(hubtest.Faults{})
		pass(time.Minute + time.Second)
		w.serves("shop")
		w.warns()
	})
}

func TestRulesAndAssignmentsArriveAndWithdraw(t *testing.T) {
	run(t, "logs shop", func(w *world) {
		logs, changed := w.leaf("logs"), rule("shop")
		changed.KeyType, changed.Callers = workload.P384, workload.Callers{User: "other"}
		_, published := w.Workloads().Workloads()
		w.net.Change(func() { w.hub.AddWorkload(changed) })
		<-published // the first that callers see of the change is its new certificate
		if shop := w.svid("shop"); shop.Callers != changed.Callers || shop.Key.Public().(*ecdsa.PublicKey).Curve != elliptic.P384() || !w.leaf("logs").Equal(logs) {
			w.t.Errorf("after an edit: %+v", shop.Identity)
		}
		w.remove("logs")
		w.serves("shop")
		id := w.Status().AgentID
		w.change(func() { w.hub.SetAgent(id, lineage.Edit{Binding: lineage.Binding{Name: "web-02"}}) })
		if names := w.leaf("shop").DNSNames; !slices.Equal(names, []string{"web-02.example.org"}) {
			w.t.Errorf("after a new name: %v", names)
		}
		w.change(func() { w.hub.SetAgent(id, lineage.Edit{Unlabel: []string{"role"}}) })
		w.set(hubtest.Faults{Down: true})
		if w.reboot(); !w.snapshot().Ready || len(w.snapshot().SVIDs) > 0 {
			w.t.Errorf("after a restart: %+v", w.snapshot())
		}
		w.halt()
		w.change(func() {
			w.hub.SetAgent(id, lineage.Edit{Binding: lineage.Binding{Labels: identity.Labels{"role": "web"}}})
		})
		w.set(hubtest.Faults{})
		w.start()
		pass(time.Second)
		w.serves("shop")
		w.warns()
	})
}

func TestAFrozenHubDelaysNoWithdrawalThatItHasNamed(t *testing.T) {
	run(t, "shop", func(w *world) {
		w.set(delaying(hubtest.Certificate, time.Minute))
		changed := rule("shop")
		changed.Callers.User = "other"
		w.add(changed)
		if svid := w.snapshot().SVIDs[0]; svid.Callers != changed.Callers || svid.Chain != nil {
			w.t.Errorf("still served: %+v", svid.Identity)
		}
	})
}

func TestAWithdrawalGoesBeforeSlowCertificates(t *testing.T) {
	run(t, "shop", func(w *world) {
		w.set(delaying(hubtest.Certificate, 2*time.Second))
		w.net.Change(func() {
			for _, name := range "abcdefgh" {
				w.hub.AddWorkload(rule(workload.Name(name)))
			}
		})
		pass(time.Second)
		w.remove("shop")
		if held := w.snapshot().SVIDs; len(held) != 8 {
			w.t.Errorf("the host has %d identities", len(held))
		}
		pass(time.Minute)
		w.serves("a b c d e f g h")
	})
}

func TestAWarningEndsWithTheWrongClockThatCausedIt(t *testing.T) {
	run(t, "shop", func(w *world) {
		leaf := w.leaf("shop")
		w.Skew.Store(int64(life))
		pass(7 * time.Minute)
		w.warns(overdue, svids.UpdateFailed)
		w.Skew.Store(0)
		pass(6 * time.Second)
		if w.warns(); !w.leaf("shop").Equal(leaf) {
			w.t.Error("the certificate that was valid all along was replaced")
		}
	})
}

func TestARevokedHostWithdrawsAllForGood(t *testing.T) {
	run(t, "logs shop", func(w *world) {
		// A new identity's manifest is on its way, and must bring nothing back.
		w.set(delaying(hubtest.Manifest, time.Minute))
		w.add(rule("more"))
		w.change(func() { w.hub.RevokeAgent(w.Status().AgentID) })
		w.serves("")
		w.set(hubtest.Faults{Down: true})
		pass(2 * time.Minute)
		if w.Status().Warnings[0].Code != agent.Revoked || len(w.snapshot().SVIDs) > 0 {
			w.t.Errorf("%v, %+v", w.Status().Warnings, w.snapshot().SVIDs)
		}
		if w.reboot(); len(w.snapshot().SVIDs) > 0 {
			w.t.Error("a restart brought them back")
		}
	})
}

func TestNoOtherAnswerWithdraws(t *testing.T) {
	for name, faults := range map[string]hubtest.Faults{
		"a sick Hub":             refusing(hubtest.Manifest, errSick),
		"an older Hub":           refusing(hubtest.Manifest, fault.Usage.Errorf("no such route").Code(fault.NotFound)),
		"an unknown certificate": refusing(hubtest.Other, lineage.UnknownCertificate()),
		"a refused certificate":  refusing(hubtest.Certificate, fault.Denied.Errorf("no rule").Code(fault.Forbidden)),
		"the same versions":      {Manifest: func(m *workload.Manifest) { m.Identities = nil }},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, "shop", func(w *world) {
				leaf, asked := w.leaf("shop"), w.requests(hubtest.Manifest)
				w.set(faults)
				pass(life / 2)
				w.reboot()
				pass(time.Until(leaf.NotAfter) - time.Second)
				w.serves("shop")
				w.warns(overdue, svids.UpdateFailed)
				pass(time.Minute)
				w.serves("")
				if asked() > 120 {
					w.t.Errorf("the host asked %d times", asked())
				}
				w.set(hubtest.Faults{})
				pass(6 * time.Minute)
				w.serves("shop")
				w.warns()
			})
		})
	}
}

func TestARestoredHubWithdrawsNothingUntilAnEdit(t *testing.T) {
	run(t, "logs shop", func(w *world) {
		restore := w.backUp()
		w.add(rule("lost"))
		edited := rule("logs")
		edited.Callers.User = "other"
		w.add(edited)
		w.change(func() { w.hub.SetAgent(w.Status().AgentID, lineage.Edit{Binding: lineage.Binding{Name: "web-02"}}) })
		rig.OK(w.t, w.Check(w.t.Context())) // it takes the receipt
		shop, logs := w.leaf("shop"), w.leaf("logs")
		restore()
		w.serves("logs lost shop")
		w.says(w.warns(svids.UpdateFailed), "no longer gives")
		// The Hub has forgotten this certificate, and could not revoke it.
		if now := w.leaf("shop"); now.Equal(shop) || !slices.Equal(now.DNSNames, shop.DNSNames) {
			w.t.Errorf("shop was not renewed, or has lost its name: %v", now.DNSNames)
		}
		if w.svid("logs").Callers != edited.Callers {
			w.t.Error("the older rule took over before expiry")
		}
		pass(time.Until(logs.NotAfter) + 6*time.Minute)
		if w.serves("logs shop"); w.svid("logs").Callers == edited.Callers {
			w.t.Error("the Hub's rule did not take over at expiry")
		}
		w.add(rule("new"))
		w.serves("logs new shop")
		w.warns()
	})
}

func TestRetryAfterIsHonouredAndHoldsUpNoOtherIdentity(t *testing.T) {
	run(t, "shop", func(w *world) {
		w.set(refusing(hubtest.Manifest, errSick.RetryAfter(time.Minute)))
		asked := w.requests(hubtest.Manifest)
		w.add(rule("a"))
		w.add(rule("b"))
		if pass(45 * time.Second); asked() != 1 {
			w.t.Fatalf("asked %d times within Retry-After", asked())
		}
		first := true
		w.set(hubtest.Faults{Refuse: func(_ string, route hubtest.Route) error {
			if route != hubtest.Certificate || !first {
				return nil
			}
			first = false
			return fault.Unreachable.Errorf("too many").Code(fault.TooManyCertificates).RetryAfter(5 * time.Minute)
		}})
		pass(4 * time.Minute)
		w.serves("b shop")
		w.says(w.warns(overdue, svids.UpdateFailed), "a has no certificate")
		pass(2 * time.Minute)
		w.serves("a b shop")
		w.warns()
	})
}

func TestAHubThatLacksAKeyIsPassedOver(t *testing.T) {
	run(t, "", func(w *world) {
		w.halt()
		w.net.Change(func() {
			w.hub.EnrollURL = func(host string) string { return "https://" + host + ":7443" }
			rig.OK(w.t, w.hub.Restart())
			w.hub.Enrollment.Addresses = w.hub.Addresses
		})
		w.Config.HubURL = "https://sick.test:7443"
		w.set(hubtest.Faults{Refuse: func(url string, route hubtest.Route) error {
			if url == "https://sick.test:7443" && route != hubtest.Other && route != hubtest.Manifest {
				return errSick
			}
			return nil
		}})
		w.start()
		w.add(rule("shop"))
		w.serves("shop")
		rig.Must(w.token("db"))
	})
}

func TestStepsOfTheClockAreFollowed(t *testing.T) {
	run(t, "shop", func(w *world) {
		// A host that slept past the end serves nothing, and renews as it wakes.
		w.set(refusing(hubtest.Manifest, errSick))
		w.Slept.Store(int64(2 * life))
		w.change(func() { w.hub.Skew.Store(int64(2 * life)) })
		w.serves("")
		w.set(hubtest.Faults{})
		pass(time.Minute)
		w.serves("shop")

		// By a clock that is ahead every certificate is due, which must not cause a loop.
		issued := w.requests(hubtest.Certificate)
		w.Skew.Store(int64(life / 2))
		if pass(life); issued() == 0 || issued() > 11 {
			w.t.Errorf("%d renewals with a clock that is ahead", issued())
		}
		w.Skew.Store(int64(life))
		pass(10 * time.Minute)
		w.serves("")
		w.says(w.warns(overdue, svids.UpdateFailed), "this host's clock")
		w.Skew.Store(0)
		pass(6 * time.Second)
		w.serves("shop")
		w.warns()

		// A clock that is set back again and again delays no renewal.
		leaf := w.leaf("shop")
		for range life / 3 / time.Second / 30 {
			w.Skew.Add(int64(-30 * time.Second))
			pass(30 * time.Second)
		}
		if w.leaf("shop").Equal(leaf) {
			w.t.Error("no renewal by a clock that stands still")
		}
	})
}

func TestTheHostFollowsNewKeysOfTheHub(t *testing.T) {
	run(t, "shop", func(w *world) {
		ctx, old, token := w.t.Context(), w.hub.WorkloadIssuers()[0].Chain.Pin(), rig.Must(w.token("db"))
		w.change(func() { rig.OK(w.t, w.hub.PrepareKey(ctx, setup.Operator, ca.ForWorkloadCA, ca.NextKey{})) })
		if s := w.snapshot(); len(s.Bundle.Anchors) != 2 || len(s.CRLs) != 2 {
			w.t.Fatalf("%d CAs and %d CRLs", len(s.Bundle.Anchors), len(s.CRLs))
		}
		w.change(func() {
			w.hub.NoteBackup()
			rig.OK(w.t, w.hub.SwitchKey(ctx, setup.Operator, ca.ForWorkloadCA, true))
			rig.OK(w.t, w.hub.RetireKey(ctx, setup.Operator, ca.ForWorkloadCA, old, true))
		})
		rig.OK(w.t, w.leaf("shop").CheckSignatureFrom(w.hub.WorkloadIssuers()[0].Chain.CA()))
		if s := w.snapshot(); len(s.Bundle.Anchors) != 1 || len(s.CRLs) != 1 || rig.Must(w.token("db")) == token {
			w.t.Fatalf("%d CAs and %d CRLs, or a token outlived its bundle", len(s.Bundle.Anchors), len(s.CRLs))
		}
		w.change(func() {
			rig.OK(w.t, w.hub.PrepareSigner(ctx, setup.Operator, "", nil))
			w.hub.NoteBackup()
			rig.OK(w.t, w.hub.SwitchSigner(ctx, setup.Operator))
		})
		if w.warns(); w.snapshot().Bundle.Version != w.hub.BundleVersion() {
			w.t.Error("the new signer's bundle was not taken")
		}
		rig.OK(w.t, w.Rotate(ctx, ""))
		w.set(hubtest.Faults{Down: true})
		w.reboot()
		w.serves("shop")
	})
}
