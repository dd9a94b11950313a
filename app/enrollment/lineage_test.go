package enrollment_test

import (
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

func TestRotationNeedsTheCertificateAndItsOwnToken(t *testing.T) {
	h := newHub(t)
	own, other := h.enroll(), h.enroll()
	h.expect(errorOf(h.redeem(own.ReEnrollmentToken, forge.Key(t))), fault.CertificateRequired)
	h.expect(errorOf(h.ask(other, request(own.ReEnrollmentToken, forge.Key(t)))), fault.TokenUnknown)
	next := h.rotate(own)
	h.expect(errorOf(h.ask(next, request(own.ReEnrollmentToken, forge.Key(t)))), fault.TokenUnknown)
	if generation := pki.SerialOf(next.Cert).Generation(); next.AgentID != own.AgentID || generation != 2 {
		t.Errorf("agent %s, generation %d", next.AgentID, generation)
	}
}

func TestTheFirstCandidateUsedRetiresTheRest(t *testing.T) {
	h := newHub(t)
	first := h.enroll()
	asked := request(first.ReEnrollmentToken, forge.Key(t))
	lost, kept := rig.Must(h.ask(first, asked)), rig.Must(h.next(first))
	if again := rig.Must(h.ask(first, asked)); again.EnrollReply != lost.EnrollReply {
		t.Error("the repeat got another answer")
	}
	h.expect(h.use(first), "")
	h.expect(errorOf(h.Admit(t.Context(), kept.peer())), "")
	h.expect(h.use(first), fault.CertificateRetired)
	h.expect(h.use(lost), fault.CertificateRetired)
	h.expect(h.use(kept), "")
}

func TestTheSeventeenthCandidateRetiresTheOldest(t *testing.T) {
	h := newHub(t)
	first := h.enroll()
	var candidates []credential
	for range 17 {
		candidates = append(candidates, rig.Must(h.next(first)))
	}
	h.expect(h.use(candidates[0]), fault.CertificateRetired)
	h.expect(h.use(candidates[1]), "")
}

func TestOnlyALateRetiredCertificateRaisesTheCloneFlag(t *testing.T) {
	h := newHub(t)
	old := h.enroll()
	live := h.rotate(old)
	flagged := func() bool {
		h.expect(h.use(old), fault.CertificateRetired)
		return h.hub.Agent(old.AgentID).CloneSuspected
	}
	retiredAt := h.now
	if h.now = retiredAt.Add(span.Day); flagged() {
		t.Error("a step of the Hub's clock raised the flag")
	}
	h.restart()
	if h.now = retiredAt.Add(59 * time.Second); flagged() {
		t.Error("flagged within the minute")
	}
	if h.now = retiredAt.Add(61 * time.Second); !flagged() {
		t.Error("not flagged after the minute")
	}
	h.expect(h.use(live), "")
}

func TestAnExpiredCertificateRotatesWithinTheGraceAndNeverConnects(t *testing.T) {
	h := newHub(t)
	host := h.enroll()
	h.now = host.Cert.NotAfter.Add(181 * span.Day)
	h.expect(errorOf(h.next(host)), fault.CertificateExpired)
	h.hub.Settings.ExpiryGrace = span.Span(182 * span.Day)
	h.expect(errorOf(h.Admit(t.Context(), host.peer())), fault.CertificateExpired)
	h.rotate(host)
}

func TestAForgedCertificateIsRefusedAndChangesNothing(t *testing.T) {
	h := newHub(t)
	host := h.enroll()
	h.expect(h.use(host), "")
	before := h.hub.Agent(host.AgentID)
	for _, serial := range []pki.Serial{pki.SerialOf(host.Cert), pki.NewSerial(9)} {
		forged := forge.Root(t, host.Cert.Issuer.CommonName).
			Leaf(t, host.URI, x509.ExtKeyUsageClientAuth, func(c *x509.Certificate) { c.SerialNumber = serial.Int() })
		h.expect(h.use(credential{Cert: forged.Cert}), fault.CertificateUnknown)
	}
	if h.hub.Agent(host.AgentID).Revision != before.Revision {
		t.Error("the agent's record changed")
	}
}

func TestADatabaseErrorIsNoVerdict(t *testing.T) {
	h := newHub(t)
	host := h.enroll()
	h.expect(h.hub.Store.Close(), "")
	if err := h.use(host); err == nil || fault.KindOf(err) == fault.Denied {
		t.Errorf("got %v", err)
	}
}

func TestRecoveryKeepsTheIDAndRevokesAllEarlierCertificates(t *testing.T) {
	h := newHub(t)
	retired := h.enroll()
	active := h.rotate(retired)
	candidate := rig.Must(h.next(active))
	token, key := h.recovery(active.AgentID), forge.Key(t)
	recovered := rig.Must(h.redeem(token, key))
	if again := rig.Must(h.redeem(token, key)); recovered.URI != active.URI || again.EnrollReply != recovered.EnrollReply {
		t.Errorf("recovered as %s, or the repeat got another answer", recovered.URI)
	}
	for _, earlier := range []credential{retired, active, candidate} {
		h.expect(h.use(earlier), fault.CertificateRevoked)
	}
	if listed := rig.Must(h.hub.Store.Revoked(t.Context(), h.Authority.Pins().CA, h.now)); len(listed) != 3 {
		t.Errorf("%d certificates are listed as revoked", len(listed))
	}
	h.rotate(recovered)
	h.expect(errorOf(h.redeem(token, forge.Key(t))), fault.TokenSpent)
}

func TestARecoveryAfterTheClockWentBackStillShutsOutWhatABackupLost(t *testing.T) {
	h := newHub(t)
	id := h.enroll().AgentID
	h.now = h.now.Add(10 * time.Minute)
	first := rig.Must(h.redeem(h.recovery(id), forge.Key(t)))
	restore := h.backup()
	lost := h.rotate(first)
	restore()

	h.now = h.now.Add(-10 * time.Minute)
	second := rig.Must(h.redeem(h.recovery(id), forge.Key(t)))
	h.expect(h.use(lost), fault.CertificateRetired)
	h.expect(h.use(second), "")
}

func TestRevocationEndsRotationAndRecovery(t *testing.T) {
	h := newHub(t)
	host := h.enroll()
	token := h.recovery(host.AgentID)
	h.hub.RevokeAgent(host.AgentID)
	h.expect(errorOf(h.next(host)), fault.AgentRevoked)
	h.expect(errorOf(h.redeem(token, forge.Key(t))), fault.AgentRevoked)
}

func TestARestoredHubAdoptsWhatItIssuedSince(t *testing.T) {
	h := newHub(t)
	first := h.enroll()
	restore := h.backup()
	second := h.rotate(first)
	third, newcomer := h.rotate(second), h.rotate(h.enroll())
	restore()

	h.expect(h.use(third), "")
	h.expect(h.use(first), fault.CertificateRetired)
	h.expect(h.use(second), fault.CertificateRetired)
	h.rotate(third)
	if next := h.rotate(newcomer); next.URI != newcomer.URI {
		t.Errorf("%s came back as %s", newcomer.URI, next.URI)
	}
}

func TestAdoptionStopsAtRevocationAndRecovery(t *testing.T) {
	h := newHub(t)
	revoked, robbed := h.enroll(), h.enroll()
	restore := h.backup()
	revoked, robbed = h.rotate(revoked), h.rotate(h.rotate(h.rotate(robbed)))
	restore()

	h.hub.RevokeAgent(revoked.AgentID)
	h.expect(h.use(revoked), fault.AgentRevoked)
	recovered := rig.Must(h.redeem(h.recovery(robbed.AgentID), forge.Key(t)))
	h.expect(h.use(robbed), fault.CertificateRetired)
	h.expect(h.use(recovered), "")
}

func TestEitherAnswerToARecoveryStaysAdoptable(t *testing.T) {
	h := newHub(t)
	token, key := h.recovery(h.enroll().AgentID), forge.Key(t)
	first := rig.Must(h.redeem(token, key))
	h.now = h.now.Add(40 * span.Day)
	rig.Must(h.redeem(token, key)) // a late repeat, whose answer nobody reads
	restore := h.backup()
	next := h.rotate(first)
	restore()
	h.expect(h.use(next), "")
}

func TestThePolicyAndNATSNeedACertificate(t *testing.T) {
	h := newHub(t)
	h.expect(errorOf(h.Policy(t.Context(), enrollment.Peer{})), fault.CertificateRequired)
	h.expect(errorOf(h.Admit(t.Context(), enrollment.Peer{})), fault.CertificateRequired)
}

func TestACertificateOfAnotherTrustDomainOnTheSameCAIsNotAdopted(t *testing.T) {
	h := newHub(t)
	for domain, code := range map[string]fault.Code{"other.example": fault.CertificateUnknown, "scout.internal": ""} {
		cert := rig.Must(h.Authority.Issuer(pki.Fingerprint{}).IssueScout(pki.ScoutProfile{
			URI:  identity.AgentURI(rig.Must(identity.ParseTrustDomain(domain)), identity.DefaultSegment, "stray"),
			Name: "stray", Key: &forge.Key(t).PublicKey, Generation: 1, Life: span.Day,
		}, h.now))
		h.expect(h.use(credential{Cert: cert}), code)
	}
}

func TestAKnownChipIsExcusedOnlyInItsOwnRotationAndRecoveryNeedsATPM(t *testing.T) {
	h := newHub(t)
	h.TPMRoots = x509.NewCertPool()
	endorsement := forge.Root(t, "no manufacturer").Cert
	host := credential{Cert: rig.Must(h.Authority.Issuer(pki.Fingerprint{}).IssueScout(pki.ScoutProfile{
		URI:  identity.AgentURI(h.Authority.TrustDomain(), identity.DefaultSegment, "attested"),
		Name: "attested", Key: &forge.Key(t).PublicKey, Generation: 1, Life: span.Day, Chip: attest.ChipOf(endorsement.PublicKey).Hex(),
	}, h.now))}
	for token, stopsAt := range map[lineage.Token]string{
		lineage.ReEnrollmentToken(h.Authority.Secret(), pki.SerialOf(host.Cert)): "public area",
		h.hub.Token(enrollment.TokenRequest{RequireTPM: new(true)}):              "trusted manufacturer",
	} {
		asked := message.AttestRequest{Token: token, Evidence: attest.Evidence{EKCertificates: [][]byte{endorsement.Raw}}}
		if _, err := h.Challenge(t.Context(), host.peer(), asked); err == nil || !strings.Contains(err.Error(), stopsAt) {
			t.Errorf("with a %s token: %v", token.Kind(), err)
		}
	}
	h.expect(errorOf(h.redeem(h.recovery("attested"), forge.Key(t))), fault.AttestationRequired)
}
