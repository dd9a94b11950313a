package enrollment_test

import (
	"slices"
	"testing"
	"time"

	"cyphers.example/scout/app/upkeep"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

// atTheLimit returns the active certificate of an agent that has three, and may have no more.
func (h *service) atTheLimit() credential {
	h.hub.Settings.MaxCertificates = 3
	return h.rotate(h.rotate(h.enroll()))
}

func (h *service) sweepAfter(pause time.Duration) {
	ctx, store := h.t.Context(), h.hub.Store
	h.now = h.now.Add(pause)
	rig.OK(h.t, store.AdvanceRetentionClock(ctx, rig.Must(store.RetentionClock(ctx, h.now)), h.now))
	rig.OK(h.t, upkeep.DeleteExpiredCertificates(ctx, store, h.now))
}

func (h *service) wantStored(c credential, want bool) {
	h.t.Helper()
	if _, err := h.hub.Store.Standing(h.t.Context(), pki.SerialOf(c.Cert)); (err == nil) != want {
		h.t.Fatalf("want it stored: %t, got %v", want, err)
	}
}

func TestPastTheLimitAnAgentIsFlaggedAndGetsOneEachCheckInterval(t *testing.T) {
	h := newHub(t)
	active := h.atTheLimit()
	if flags := h.hub.Agent(active.AgentID).Flags(); len(flags) > 0 {
		t.Fatalf("flagged %v within the limit", flags)
	}
	h.now = h.now.Add(time.Hour)
	_, err := h.next(active)
	h.expect(err, fault.TooManyCertificates)
	if flags := h.hub.Agent(active.AgentID).Flags(); fault.RetryAfterOf(err) != 5*time.Hour || !slices.Equal(flags, []lineage.Flag{lineage.TooManyCertificates}) {
		t.Fatalf("told to wait %s, with the flags %v", fault.RetryAfterOf(err), flags)
	}

	h.now = h.now.Add(5 * time.Hour)
	lost := request(active.ReEnrollmentToken, forge.Key(t))
	first := rig.Must(h.ask(active, lost))
	h.expect(errorOf(h.next(active)), fault.TooManyCertificates)
	if again := rig.Must(h.ask(active, lost)); !again.Cert.Equal(first.Cert) {
		t.Error("a repeat got another certificate")
	}
	h.expect(h.use(rig.Must(h.redeem(h.recovery(active.AgentID), forge.Key(t)))), "")
}

func TestADueCertificateDoesNotWaitAndStartsNoLoop(t *testing.T) {
	h := newHub(t)
	active := h.atTheLimit()
	h.now = h.now.Add(46 * span.Day)
	for range 16 {
		rig.Must(h.next(active))
	}
	h.expect(errorOf(h.next(active)), fault.TooManyCertificates)
	h.now = h.now.Add(6 * time.Hour)
	h.rotate(active)
}

func TestADeletedCertificateIsNeverAdoptedAndStillShowsAClone(t *testing.T) {
	h := newHub(t)
	first := h.enroll()
	sibling := rig.Must(h.next(first))
	active := h.rotate(first)
	h.sweepAfter(48 * span.Day)
	for _, deleted := range []credential{first, sibling} {
		h.wantStored(deleted, false)
		h.backup()()
		h.expect(h.use(deleted), fault.CertificateRetired)
	}
	if !h.hub.Agent(active.AgentID).CloneSuspected {
		t.Error("no clone flag")
	}
	restore := h.backup()
	next := h.rotate(active)
	restore()
	h.expect(h.use(next), "")
}

func TestACertificateThatARecoveryRevokedRaisesNoFlagOnceDeleted(t *testing.T) {
	h := newHub(t)
	stolen := h.rotate(h.enroll())
	h.expect(h.use(rig.Must(h.redeem(h.recovery(stolen.AgentID), forge.Key(t)))), "")
	h.sweepAfter(48 * span.Day)
	h.wantStored(stolen, false)
	h.expect(h.use(stolen), fault.CertificateRetired)
	if h.hub.Agent(stolen.AgentID).CloneSuspected {
		t.Error("flagged")
	}
}

func TestARetiredCandidateIsKeptUntilASiblingIsActive(t *testing.T) {
	h := newHub(t)
	active := h.enroll()
	oldest := rig.Must(h.next(active))
	for range 16 {
		rig.Must(h.next(active))
	}
	h.sweepAfter(48 * span.Day)
	h.wantStored(oldest, true)
	restore := h.backup()
	sibling := h.rotate(active)
	restore()
	h.expect(h.use(sibling), "")

	h.sweepAfter(2 * time.Minute)
	h.wantStored(oldest, false)
	h.expect(h.use(oldest), fault.CertificateRetired)
}
