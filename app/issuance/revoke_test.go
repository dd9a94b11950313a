package issuance_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/app/workloads"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
)

var revoke = workloads.EditOptions{Revoke: true}

func remove(t *testing.T, h *hubtest.Hub, name workload.Name, options workloads.EditOptions) {
	rig.Must(h.WorkloadRules.Remove(t.Context(), setup.Operator, workloads.RemoveRequest{Name: name, EditOptions: options}))
}

func TestRevokingAndRecoveringAHostRevokeItsCertificates(t *testing.T) {
	h := start(t, shop)
	one, two, three := enroll(t, h, "web-01", "web"), enroll(t, h, "web-02", "web"), enroll(t, h, "web-03", "web")
	first, second := one.get("shop"), two.get("shop")
	three.get("shop")
	redeem(t, h, three.peer(), three.ReEnrollmentToken)
	revoked(t, h)
	h.RevokeAgent(one.AgentID)
	revoked(t, h, first)
	token := rig.Must(h.Enrollment.CreateRecoveryToken(t.Context(), setup.Operator, two.AgentID, enrollment.TokenRequest{})).Token
	redeem(t, h, enrollment.Peer{}, token).get("shop")
	revoked(t, h, first, second)
}

func TestAnAssignmentRevokesOnlyWhatItTakesAway(t *testing.T) {
	old := logs
	old.Name = "old"
	h := start(t, shop, logs, old)
	web := enroll(t, h, "web-01", "web")
	first := web.get("shop")
	web.get("logs")
	web.get("old")
	remove(t, h, "old", workloads.EditOptions{})
	h.SetAgent(web.AgentID, lineage.Edit{Binding: lineage.Binding{Labels: identity.Labels{"site": "north"}}})
	revoked(t, h)
	h.SetAgent(web.AgentID, lineage.Edit{Binding: lineage.Binding{Name: "web-02"}})
	second := web.get("shop")
	revoked(t, h, first)

	// The Hub stops right after the transaction.
	rig.OK(t, h.Assignments.Set(t.Context(), setup.Operator, web.AgentID, lineage.Edit{Unlabel: []string{"role"}}))
	rig.OK(t, h.Restart())
	revoked(t, h, first, second)
}

func TestAnEditRevokesOnlyWhenAskedAndOnlyWhatItWithdraws(t *testing.T) {
	h := start(t, shop, logs)
	web, db := enroll(t, h, "web-01", "web"), enroll(t, h, "db-01", "db")
	web.get("shop")
	web.get("logs")
	lost := db.get("logs")
	remove(t, h, "shop", workloads.EditOptions{})
	refused(t, failure(web.ask("shop", p256Request)), fault.Forbidden)
	revoked(t, h)

	narrowed := logs
	narrowed.Hosts = shop.Hosts
	rig.Must(h.WorkloadRules.Add(t.Context(), setup.Operator, workloads.AddRequest{Rule: narrowed, Replace: true, EditOptions: revoke}))
	revoked(t, h, lost)
}

func TestTheNextStartFinishesAnEditThatRevokes(t *testing.T) {
	h := start(t, shop)
	cert := enroll(t, h, "web-01", "web").get("shop")
	// These rules have no listener, like those of a Hub that stops as soon as the edit is stored.
	rules := rig.Must(workloads.OpenRules(t.Context(), workloads.RulesConfig{Store: h.Store, TrustDomain: h.TrustDomain(), Now: h.Now}))
	rig.Must(rules.Remove(t.Context(), setup.Operator, workloads.RemoveRequest{Name: "shop", EditOptions: revoke}))
	rig.OK(t, h.Restart())
	rig.OK(t, h.WorkloadRules.Refresh(t.Context()))
	revoked(t, h, cert)
}

func TestAChangeThatOvertakesARequestRefusesIt(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*testing.T, *hubtest.Hub, identity.AgentID)
		want   fault.Code
	}{
		"a revocation": {func(_ *testing.T, h *hubtest.Hub, id identity.AgentID) { h.RevokeAgent(id) }, fault.AgentRevoked},
		"an assignment": {func(_ *testing.T, h *hubtest.Hub, id identity.AgentID) {
			h.SetAgent(id, lineage.Edit{Unlabel: []string{"role"}})
		}, fault.Forbidden},
		"an edit": {func(t *testing.T, h *hubtest.Hub, _ identity.AgentID) { remove(t, h, "shop", revoke) }, fault.Forbidden},
	} {
		t.Run(name, func(t *testing.T) {
			h := start(t, shop)
			other, web := h.Peer("second"), enroll(t, h, "web-01", "web")
			rig.OK(t, other.Restart())
			h.Store.AfterFamily.Store(new(func() { c.change(t, other, web.AgentID) }))
			refused(t, failure(web.ask("shop", p256Request)), c.want)
		})
	}
}

func TestAnAssignmentRevokesWhatARuleThatItHasNotSeenGave(t *testing.T) {
	h := start(t, logs)
	other, web := h.Peer("second"), enroll(t, h, "web-01", "web")
	rig.OK(t, other.Restart())
	web.get("logs")
	var overtaking func()
	overtaking = func() {
		other.AddWorkload(shop)
		cert := web.at(other).get("shop")
		overtaking = func() { revoked(t, h, cert) }
	}
	h.Store.AfterFamily.Store(new(overtaking))
	h.SetAgent(web.AgentID, lineage.Edit{Unlabel: []string{"role"}})
	overtaking()
}

func TestTheCRLOutlastsEveryCertificateAndItsNumberRises(t *testing.T) {
	h := start(t, shop)
	web := enroll(t, h, "web-01", "web")
	held, lists := crl(t, h), 1
	for range 20 {
		h.Skew.Add(int64(6 * time.Hour))
		if cert := web.get("shop"); held.NextUpdate.Before(cert.NotAfter) {
			t.Fatalf("the list of six hours ago ends at %s, and a certificate at %s", held.NextUpdate, cert.NotAfter)
		}
		if next := crl(t, h); next.Number.Cmp(held.Number) != 0 {
			if held, lists = next, lists+1; held.Number.Int64() != h.Now().UnixMilli() || web.manifest().Versions.CRL != held.Number.Int64() {
				t.Fatalf("got the number %s at %d", held.Number, h.Now().UnixMilli())
			}
		}
	}
	if lists > 6 {
		t.Fatalf("hosts had to fetch %d lists in five days", lists)
	}

	long := logs
	long.Life = span.Span(workload.MaxLife)
	h.AddWorkload(long)
	before, cert := crl(t, h), web.get("logs")
	remove(t, h, "logs", revoke)
	if before.NextUpdate.Before(cert.NotAfter) || crl(t, h).NextUpdate.Before(cert.NotAfter) {
		t.Fatalf("a list ends before the certificate of a longer rule")
	}

	held = crl(t, h)
	h.Skew.Store(0)
	if next := crl(t, h); next.ThisUpdate.After(h.Now()) || next.Number.Cmp(held.Number) <= 0 {
		t.Fatalf("with the clock set back, the list %s starts at %s", next.Number, next.ThisUpdate)
	}
}

func TestARestoredHubNumbersItsCRLHigherAndSaysWhatItKnows(t *testing.T) {
	h := start(t, shop)
	web := enroll(t, h, "web-01", "web")
	recorded := web.get("shop")
	crl(t, h)
	var backup bytes.Buffer
	rig.OK(t, h.Store.Export(t.Context(), &backup))
	h.Skew.Add(int64(time.Minute))
	web.get("shop")
	h.RevokeAgent(web.AgentID)
	lost := crl(t, h)

	h.Skew.Add(int64(time.Minute))
	restored := h.Peer("restored")
	restored.OpenStore()
	rig.OK(t, restored.Store.Import(t.Context(), &backup))
	rig.OK(t, restored.Restart())
	if next := crl(t, restored); next.Number.Cmp(lost.Number) <= 0 {
		t.Fatalf("got the number %s after %s", next.Number, lost.Number)
	}
	if got := web.at(restored).manifest().Recorded; !slices.Equal(got, []pki.Serial{pki.SerialOf(recorded)}) {
		t.Fatalf("the manifest lists %v", got)
	}
	restored.RevokeAgent(web.AgentID)
	revoked(t, restored, recorded)
}

func TestRepeatingAnEditWithRevokeRevokesWhatItLeft(t *testing.T) {
	h := start(t, shop, logs)
	web, db := enroll(t, h, "web-01", "web"), enroll(t, h, "db-01", "db")
	removed, lost := web.get("shop"), db.get("logs")
	web.get("logs")
	narrowed := logs
	narrowed.Hosts = shop.Hosts
	h.AddWorkload(narrowed)
	remove(t, h, "shop", workloads.EditOptions{})
	remove(t, h, "shop", workloads.EditOptions{Revoke: true, DryRun: true})
	revoked(t, h)

	remove(t, h, "shop", revoke)
	revoked(t, h, removed)
	refused(t, failure(h.WorkloadRules.Remove(t.Context(), setup.Operator, workloads.RemoveRequest{Name: "shop", EditOptions: revoke})), fault.NotFound)
	again := workloads.AddRequest{Rule: narrowed, EditOptions: revoke}
	first := rig.Must(h.WorkloadRules.Add(t.Context(), setup.Operator, again))
	revoked(t, h, removed, lost)
	if second := rig.Must(h.WorkloadRules.Add(t.Context(), setup.Operator, again)); first.RevokedEarlier != 1 || second.Version != first.Version {
		t.Errorf("got %+v, and then %+v", first, second)
	}
}

func TestALaterEditDoesNotCancelAnUnfinishedRevocation(t *testing.T) {
	h := start(t, shop)
	cert := enroll(t, h, "web-01", "web").get("shop")
	stopped := rig.Must(workloads.OpenRules(t.Context(), workloads.RulesConfig{Store: h.Store, TrustDomain: h.TrustDomain(), Now: h.Now}))
	rig.Must(stopped.Remove(t.Context(), setup.Operator, workloads.RemoveRequest{Name: "shop", EditOptions: revoke}))
	h.AddWorkload(shop)
	revoked(t, h, cert)
}

func TestAReceiptRevokesAgainWhatARestoreBroughtBack(t *testing.T) {
	h := start(t, shop, logs)
	web := enroll(t, h, "web-01", "web")
	lost := web.get("shop")
	web.get("logs")
	var backup bytes.Buffer
	rig.OK(t, setup.Backups{Store: h.Store, Ring: h.Ring, Now: h.Now}.Write(t.Context(), setup.Operator, &backup))
	h.Skew.Add(int64(time.Minute))
	h.SetAgent(web.AgentID, lineage.Edit{Unlabel: []string{"role"}})
	receipt := rig.Must(h.Enrollment.ExchangeReceipt(t.Context(), web.peer(), message.Receipt{}))

	h.Skew.Add(int64(time.Minute))
	h.Wipe()
	rig.Must(h.Site().Restore(t.Context(), rig.Must(setup.OpenArchive(&backup))))
	rig.OK(t, h.Restart())
	revoked(t, h)
	rig.Must(h.Enrollment.ExchangeReceipt(t.Context(), web.peer(), receipt))
	revoked(t, h, lost)
}
