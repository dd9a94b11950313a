package hardware

import (
	"crypto/rand"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
)

func (r *returner) useOldKey() {
	rig.Must(r.hub.Enrollment.Admit(r.t.Context(), enrollment.Peer{Certificate: r.cert}))
}

// holds makes a key and its new certificate the old ones, without using them.
func (r *returner) holds(key ports.Key, reply message.EnrollReply) {
	r.old, r.cert = key, rig.Must(pki.ParseCertificates([]byte(reply.Certificate)))[0]
}

func TestAWithdrawalNeitherHidesASwapNorLiftsTheBound(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *returner) {
		listed, swapped := r.request(r.key(), r.old), r.request(r.key(), r.old)
		r.waits(listed, lineage.PCRsChanged)
		r.useOldKey()
		r.waits(swapped, lineage.PCRsChanged)
		if r.approve(pki.Fingerprint{}) == nil {
			t.Error("a request was approved that the operator has not seen")
		}
		for range 9 {
			r.useOldKey()
			r.waits(swapped, lineage.PCRsChanged)
		}
		r.useOldKey()
		revision := r.hub.Agent(r.id).Revision
		r.refused(swapped, fault.Throttled, "once an hour")
		if r.useOldKey(); r.hub.Agent(r.id).Revision != revision {
			t.Error("a withdrawn request was withdrawn again")
		}
		r.hub.Skew.Add(int64(25 * time.Hour))
		r.waits(r.request(r.key(), r.old), lineage.PCRsChanged)
		rig.OK(t, r.approve(pki.Fingerprint{}))
	})
}

func TestAReturnByItsValuesHidesNoSwap(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *returner) {
		key := r.key()
		r.waits(r.request(key, r.old), lineage.PCRsChanged)
		request := r.request(key, r.old)
		r.approveValues(request.Claim.Values)
		r.holds(key, r.comesBack(request))
		r.useOldKey()
		r.waits(r.request(r.key(), r.key()), lineage.OldKeyUnproven)
		if r.approve(pki.Fingerprint{}) == nil {
			t.Error("a request was approved that the operator has not seen")
		}
	})
}

func TestAnApprovalOfValuesGivesNoMoreCertificatesThanRotationsDo(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *returner) {
		r.hub.Settings.MaxCertificates = 3
		r.approveValues(r.request(r.key(), r.old).Claim.Values)
		for range 2 {
			key := r.key()
			r.holds(key, r.comesBack(r.request(key, r.old)))
		}
		r.refused(r.request(r.key(), r.old), fault.TooManyCertificates, "3 unexpired")
		if !slices.Contains(r.hub.Agent(r.id).Flags(), lineage.TooManyCertificates) {
			t.Error("the agent is not flagged")
		}
		r.hub.Skew.Add(int64(pki.ValidityOf(r.cert).CheckInterval()))
		request := r.request(r.key(), r.old)
		r.approveValues(request.Claim.Values)
		r.comesBack(request)
	})
}

func TestAHostThatWaitsIsNotUnseen(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *returner) {
		key := r.key()
		r.waits(r.request(key, r.old), lineage.PCRsChanged)
		r.hub.Skew.Add(int64(2 * time.Hour))
		r.waits(r.request(key, r.old), lineage.PCRsChanged)
		now := r.hub.Now()
		if pruned := rig.Must(r.hub.Store.Prune(t.Context(), []identity.AgentID{r.id}, now.Add(-time.Hour), anAdmin.Did("agent.prune", now, "unseen"))); len(pruned) > 0 {
			t.Error("a host that has just asked was pruned")
		}
	})
}

func TestAStrangersRefusalNamesNoAgent(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *returner) {
		stranger := *r
		stranger.chip = r.chip.Maker.Start()
		stranger.old = stranger.key()
		claim, _ := stranger.claim(stranger.old, stranger.old)
		own := attest.ChipOf(rig.Must(attest.ParseCertificate(claim.EKCertificates[0])).PublicKey)
		template := *r.cert
		template.RawSubject, template.Subject.SerialNumber, template.PublicKey, template.SignatureAlgorithm = nil, own.Hex(), nil, x509.ECDSAWithSHA384
		stranger.cert = rig.Must(x509.ParseCertificate(rig.Must(x509.CreateCertificate(rand.Reader, &template, &template, stranger.old.Public(), stranger.old))))
		r.refused(stranger.request(stranger.key(), stranger.old), fault.AttestationFailed, "no agent of that id")
		rig.OK(t, r.hub.Enrollment.Refusals.Flush(t.Context()))
		var named []identity.AgentID
		for event, err := range r.hub.Store.Events(t.Context(), audit.Filter{Action: "agent.refuse"}) {
			named = append(named, rig.Must(event, err).Agent)
		}
		if !slices.Equal(named, []identity.AgentID{""}) {
			t.Errorf("the refusals are about %q", named)
		}
	})
}

func TestAKeyMadeInsideIsNotReplacedByASealedOneBeforeItsFirstUse(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *returner) {
		inside := r.keyIn(r.chip.Store("pcrs=0,7", "mode=native"))
		peer, attester := enrollment.Peer{Certificate: r.cert}, r.attester(inside)
		rotation := hubtest.Request(r.rotationToken, "web-01", inside)
		challenge := rig.Must(r.hub.Enrollment.Challenge(t.Context(), peer,
			message.AttestRequest{Token: r.rotationToken, Evidence: rig.Must(attester.Evidence(t.Context()))}))
		rotation.Proof, rotation.PCRs = rig.Must(attester.Answer(t.Context(), challenge)), 1<<0|1<<7
		r.holds(inside, rig.Must(r.hub.Enrollment.Enroll(t.Context(), peer, rotation)))
		r.chip.ExtendPCR(7)
		weaker := r.request(r.keyIn(r.chip.Store("pcrs=0,7", "mode=sealed")), r.old)
		r.approveValues(weaker.Claim.Values)
		r.refused(weaker, fault.AttestationFailed, "sealed key")
	})
}

func TestAChipAloneMakesNoLostCertificateCurrent(t *testing.T) {
	s := newStepper(t, "native")
	backup := filepath.Join(t.TempDir(), "hub.backup")
	s.isBack()
	s.hub.Do("backup", backup).OK()
	s.updateAndApprove()
	s.isBack()
	s.hub.Kill()
	rig.OK(t, os.RemoveAll(s.hub.Dir))
	s.hub.Do("restore", backup).OK()
	s.hub.Serve()
	s.chip.Clear()
	s.waits(lineage.OldKeyUnproven)
	if adopted := s.hub.Events("--action", "agent.adopt"); len(adopted) > 0 {
		t.Errorf("with no proof of its key: %+v", adopted)
	}
	s.hub.Do("agent", "approve", s.id).OK()
	s.isBack()
}

func TestACAAndASignerSwitchWhileAHostWaits(t *testing.T) {
	s := newStepper(t, "sealed")
	s.isBack()
	s.chip.ExtendPCR(7)
	digest := s.waits(lineage.PCRsChanged)
	s.hub.Do("ca", "prepare", "--root-key", filepath.Join(s.hub.Dir, "root.key")).OK()
	s.hub.Do("signer", "prepare").OK()
	s.hub.Do("backup", filepath.Join(t.TempDir(), "hub.backup")).OK()
	s.hub.Do("ca", "switch").OK()
	s.hub.Do("signer", "switch").OK()
	s.waits(lineage.PCRsChanged)
	s.hub.Do("agent", "approve", "--pcrs", digest, "--for", "1h").OK()
	s.isBack()
	s.hub.Do("ca", "retire").OK()
	s.isBack()
}

func TestAHostWhoseCertificateEndsWhileItWaitsNeedsItsOwnApproval(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *returner) {
		key := r.key()
		r.waits(r.request(key, r.old), lineage.PCRsChanged)
		r.hub.Skew.Add(int64(time.Until(r.cert.NotAfter) + r.hub.Settings.ExpiryGrace.Duration() + time.Hour))
		request := r.request(key, r.old)
		r.approveValues(request.Claim.Values)
		r.waits(request, lineage.OldKeyNotCurrent)
		rig.OK(t, r.approve(pki.KeyFingerprint(key.Public())))
		r.holds(key, r.comesBack(request))
		r.useOldKey()
	})
}
