package ca_test

import (
	"crypto/x509"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
)

// current reports whether all that the Hub hands out is good by its own clock.
func (h *authority) current() bool {
	leaf, staple := h.served(h.Pins().CA)
	policy := rig.Must(h.Policy().Policy.Verify(rig.Must(pki.ParsePublicKey([]byte(h.Policy().Signer)))))
	if !pki.ValidityOf(leaf).Covers(h.Now()) || staple != pki.Good || !policy.Current(h.Now()) {
		return false
	}
	// Run may still be signing one, and a request does not wait long for that.
	rig.Eventually(h.t, "a CRL", func() bool { _, err := h.CRL(h.t.Context(), h.Pins().CA); return err == nil })
	return h.listed(leaf) == pki.Good
}

func TestJumpsOfTheHubsClockHealInOneRound(t *testing.T) {
	h := newHub(t)
	for _, jump := range []time.Duration{2 * span.Day, 40 * span.Day, -2 * time.Hour, span.Year, -span.Year, -41 * span.Day} {
		version, number := h.PolicyVersion(), rig.Must(x509.ParseRevocationList(rig.Must(h.CRL(t.Context(), h.Pins().CA)))).Number
		h.jump(jump)
		if !h.current() || len(h.Warnings()) > 0 {
			t.Fatalf("not current after a jump of %s: %v", jump, h.Warnings())
		}
		next := rig.Must(x509.ParseRevocationList(rig.Must(h.CRL(t.Context(), h.Pins().CA)))).Number
		if h.PolicyVersion() <= version || next.Cmp(number) <= 0 {
			t.Errorf("after a jump of %s the policy went from %d to %d, and the CRL from %d to %d", jump, version, h.PolicyVersion(), number, next)
		}
	}
}

func TestARunningHubNoticesAJumpByItself(t *testing.T) {
	h := newHub(t)
	h.run()
	h.Skew.Add(int64(40 * span.Day))
	rig.Eventually(t, "everything to be renewed", h.current)
}

func TestAHubAtRestSignsNothing(t *testing.T) {
	h := newHub(t)
	before := h.device.Signatures.Load()
	for range 20 {
		h.jump(time.Minute)
	}
	if signed := h.device.Signatures.Load() - before; signed > 0 {
		t.Errorf("%d signatures in 20 quiet minutes", signed)
	}
}

func TestCertificatesEndWithACAThatHasLessLifeLeft(t *testing.T) {
	h := newHub(t)
	end := h.Chain().NotAfter()
	left := func(life time.Duration) { h.jump(end.Sub(h.Now()) - life) }
	if left(181 * span.Day); h.warns("ca_expiring") {
		t.Error("a warning 181 days ahead")
	}
	if left(179 * span.Day); !h.warns("ca_expiring") {
		t.Error("no warning 179 days ahead")
	}

	left(3 * span.Day)
	scout := h.enroll("web")
	first, _ := h.served(h.Pins().CA)
	if !scout.NotAfter.Equal(end) || !first.NotAfter.Equal(end) || pki.ValidityOf(scout).Due(h.Now()) {
		t.Errorf("the CA ends at %s, the Scout's at %s and the Hub's at %s", end, scout.NotAfter, first.NotAfter)
	}
	left(time.Hour)
	if leaf, staple := h.served(h.Pins().CA); !leaf.Equal(first) || staple != pki.Good {
		t.Errorf("the Hub replaced a certificate that it cannot better, or lost its staple (%d)", staple)
	}

	left(-time.Second)
	_, err := h.tryEnroll("late")
	fails(t, err, fault.Unreachable, "the CA expired", "ca prepare")
	if !h.warns("ca_expired") {
		t.Errorf("warnings: %v", h.Warnings())
	}
	h.switchCA()
	if h.enroll("after"); !h.current() || h.warns("ca_expired") {
		t.Errorf("a new CA did not end it: %v", h.Warnings())
	}
}

func TestAStaleStapleIsNotServedAndTheFaultEndsWithoutARestart(t *testing.T) {
	h := newHub(t)
	h.device.Broken.Store(true)
	h.jump(2 * time.Hour)
	if _, staple := h.served(h.Pins().CA); staple != pki.Good || !h.warns("key_failing") || h.warns("staple_stale") {
		t.Errorf("the old staple is still current, but the verdict is %d and the warnings are %v", staple, h.Warnings())
	}

	h.jump(span.Day)
	if staple := rig.Must(h.Certificate(h.Pins().CA)).OCSPStaple; staple != nil || !h.warns("staple_stale") || h.Snapshot().SigningFailures == 0 {
		t.Errorf("a stale staple of %d bytes; warnings: %v", len(staple), h.Warnings())
	}
	_, err := h.CRL(t.Context(), h.Pins().CA)
	fails(t, err, fault.Unreachable, "cannot sign")

	h.device.Broken.Store(false)
	h.run()
	rig.Eventually(t, "the warnings to end", func() bool { return len(h.Warnings()) == 0 })
	if !h.current() {
		t.Error("no warning, and yet not current")
	}
}

func TestARevokedHubCertificateIsListedAndReplacedByItsOwner(t *testing.T) {
	h := newHub(t)
	other := h.second()
	own, _ := h.served(h.Pins().CA)
	old, _ := other.served(h.Pins().CA)
	if hubs := rig.Must(h.Status(t.Context())).Hubs; len(hubs) != 2 || hubs[1].Serials[0] != pki.SerialOf(old) {
		t.Fatalf("the status shows %+v", hubs)
	}
	ok(t, h.RevokeCertificate(t.Context(), remote, pki.SerialOf(old)))
	other.jump(0)
	if kept, _ := h.served(h.Pins().CA); !kept.Equal(own) || h.listed(old) != pki.Revoked {
		t.Error("the wrong Hub replaced its certificate, or the CRL lacks the revoked one")
	}
	if next, _ := other.served(h.Pins().CA); next.Equal(old) || pki.SameKey(next.PublicKey, old.PublicKey) || !other.current() {
		t.Error("the revoked certificate or its key is still served")
	}

	fails(t, h.RevokeCertificate(t.Context(), remote, pki.SerialOf(h.enroll("web"))), fault.Usage, "agent revoke")
	fails(t, h.RevokeCertificate(t.Context(), remote, pki.NewSerial(0)), fault.Usage, "no certificate has")
}

func TestARevokedCertificateThatCannotBeReplacedLosesItsStaple(t *testing.T) {
	h := newHub(t)
	leaf, _ := h.served(h.Pins().CA)
	h.device.Broken.Store(true)
	ok(t, h.RevokeCertificate(t.Context(), remote, pki.SerialOf(leaf)))
	if _, staple := h.served(h.Pins().CA); staple == pki.Good {
		t.Error("the staple still says good")
	}
	_, err := h.CRL(t.Context(), h.Pins().CA)
	fails(t, err, fault.Unreachable, "cannot sign")
}

func TestHandshakesAndListsOutliveTheDatabase(t *testing.T) {
	h := newHub(t)
	ok(t, h.Store.Close())
	h.Skew.Add(int64(2 * time.Hour))
	if h.Refresh(t.Context()) == nil || !h.current() {
		t.Error("the failure was hidden, or the local copy is not served")
	}
	h.Skew.Add(int64(8 * span.Day))
	_ = h.Refresh(t.Context())
	if leaf, staple := h.served(h.Pins().CA); !pki.ValidityOf(leaf).Covers(h.Now()) || staple != pki.Good {
		t.Error("the Hub let its certificate or its staple lapse")
	}
}

func TestAKeyFileThatHoldsAnotherKeyStopsTheStart(t *testing.T) {
	h := newHub(t)
	ok(t, h.Ring.Save(pki.KeyFingerprint(h.Chain().CA().PublicKey), rig.Must(h.Ring.Load(h.Pins().Signer))))
	fails(t, h.open("again"), fault.LocalState, "holds another key")
}
