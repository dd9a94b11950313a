package enrollment_test

import (
	"cmp"
	"crypto/x509"
	"maps"
	"sync"
	"testing"
	"time"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

func TestOfFiftyRacingRequestsExactlyTheTokensUsesWin(t *testing.T) {
	h := newHub(t)
	for _, uses := range []int{1, 7} {
		token := h.hub.Token(enrollment.TokenRequest{Uses: uses})
		codes := make([]fault.Code, 50)
		var racers sync.WaitGroup
		start := make(chan struct{})
		for i := range codes {
			asked := request(token, forge.Key(t))
			racers.Go(func() {
				<-start
				if _, err := h.ask(credential{}, asked); err != nil {
					codes[i] = cmp.Or(fault.CodeOf(err), "internal")
				}
			})
		}
		close(start)
		racers.Wait()
		counts := map[fault.Code]int{}
		for _, code := range codes {
			counts[code]++
		}
		if !maps.Equal(counts, map[fault.Code]int{"": uses, fault.TokenSpent: 50 - uses}) {
			t.Errorf("%d uses: %v", uses, counts)
		}
	}
}

func TestRacingRepeatsGetOneAnswerForOneUse(t *testing.T) {
	h := newHub(t)
	for _, uses := range []int{1, 2} {
		token := h.hub.Token(enrollment.TokenRequest{Uses: uses})
		asked := request(token, forge.Key(t))
		answers, errs := make([]credential, 10), make([]error, 10)
		var racers sync.WaitGroup
		for i := range answers {
			racers.Go(func() { answers[i], errs[i] = h.ask(credential{}, asked) })
		}
		racers.Wait()
		for i, answer := range answers {
			if errs[i] != nil || answer.EnrollReply != answers[0].EnrollReply {
				t.Fatalf("answer %d differs: %v", i, errs[i])
			}
		}
		if used := rig.Must(h.hub.Store.Token(t.Context(), token.Digest())).Used; used != 1 {
			t.Errorf("the token was used %d times", used)
		}
	}
}

func TestARepeatGetsTheSameAnswerUntilTheCertificateIsUsed(t *testing.T) {
	h := newHub(t)
	token, key := h.hub.Token(enrollment.TokenRequest{Uses: 2}), forge.Key(t)
	first := rig.Must(h.redeem(token, key))
	if again := rig.Must(h.redeem(" "+token+"\r\n", key)); again.EnrollReply != first.EnrollReply {
		t.Error("the repeat got another answer")
	}
	h.expect(h.use(first), "")
	h.expect(errorOf(h.redeem(token, key)), fault.TokenSpent)
}

func TestARepeatOutlivesTheTokenAndReplacesACertificateThatIsDue(t *testing.T) {
	h := newHub(t)
	token, key := h.hub.Token(enrollment.TokenRequest{}), forge.Key(t)
	first := rig.Must(h.redeem(token, key))
	h.now = h.now.Add(span.Day)
	if again := rig.Must(h.redeem(token, key)); again.EnrollReply != first.EnrollReply {
		t.Error("the repeat got another answer")
	}
	h.now = h.now.Add(40 * span.Day)
	further := rig.Must(h.redeem(token, key))
	if further.AgentID != first.AgentID || !further.Cert.NotAfter.After(first.Cert.NotAfter) {
		t.Errorf("got %s until %s", further.AgentID, further.Cert.NotAfter)
	}
}

func TestRevocationEndsRepeats(t *testing.T) {
	h := newHub(t)
	invitation, key := rig.Must(h.CreateToken(t.Context(), operator, enrollment.TokenRequest{})), forge.Key(t)
	enrolled := rig.Must(h.redeem(invitation.Token, key))
	h.expect(h.RevokeToken(t.Context(), operator, invitation.ID), "")
	h.expect(errorOf(h.redeem(invitation.Token, key)), fault.TokenRevoked)
	h.expect(h.use(enrolled), "")

	token := h.hub.Token(enrollment.TokenRequest{})
	h.hub.RevokeAgent(rig.Must(h.redeem(token, key)).AgentID)
	h.expect(errorOf(h.redeem(token, key)), fault.AgentRevoked)
}

func TestBadTokensAreToldApartAndAudited(t *testing.T) {
	h := newHub(t)
	expired := h.hub.Token(enrollment.TokenRequest{})
	h.now = h.now.Add(time.Hour)
	h.expect(errorOf(h.redeem(expired, forge.Key(t))), fault.TokenExpired)
	for _, unknown := range []lineage.Token{"x", new(lineage.TokenRecord).Mint(), "x"} {
		h.expect(errorOf(h.redeem(unknown, forge.Key(t))), fault.TokenUnknown)
	}
	h.expect(h.Refusals.Flush(t.Context()), "")
	counts := map[string]int64{}
	for event, err := range h.hub.Store.Events(t.Context(), audit.Filter{Action: "agent.refuse"}) {
		counts[rig.Must(event, err).Detail] = event.Count
	}
	if !maps.Equal(counts, map[string]int64{"token_expired": 1, "token_unknown": 3}) {
		t.Errorf("audited %v", counts)
	}
}

func TestARefusedRequestDoesNotSpendTheToken(t *testing.T) {
	h := newHub(t)
	token := h.hub.Token(enrollment.TokenRequest{})
	badSegment, badCSR := request(token, forge.Key(t)), request(token, forge.Key(t))
	badSegment.Segment, badCSR.CSR = "a.b", "junk"
	h.expect(errorOf(h.ask(credential{}, badSegment)), fault.Malformed)
	h.expect(errorOf(h.ask(credential{}, badCSR)), fault.Malformed)
	h.expect(errorOf(h.redeem(token, forge.Key(t))), "")
}

func TestWhatATokenBindsOutlastsRotation(t *testing.T) {
	h := newHub(t)
	bound := lineage.Binding{Name: "bound", Segment: "edge", Labels: identity.Labels{"tier": "low"}}
	asked := request(h.hub.Token(enrollment.TokenRequest{Binding: bound}), forge.Key(t))
	asked.Segment, asked.Labels = "core", identity.Labels{"tier": "high", "rack": "1"}
	first := rig.Must(h.ask(credential{}, asked))

	asked = request(first.ReEnrollmentToken, forge.Key(t))
	asked.Segment, asked.Labels = "core", identity.Labels{"tier": "high", "rack": "2"}
	next := rig.Must(h.ask(first, asked))
	agent := h.hub.Agent(first.AgentID)
	if next.URI != "spiffe://scout.internal/agent/edge/"+string(first.AgentID) || next.Cert.Subject.CommonName != "bound" ||
		!maps.Equal(agent.Labels, identity.Labels{"tier": "low", "rack": "2"}) {
		t.Errorf("got %s, %s, %v", next.URI, next.Cert.Subject, agent.Labels)
	}
}

func TestAHostKeepsTheSegmentThatItChose(t *testing.T) {
	h := newHub(t)
	first := h.enroll()
	asked := request(first.ReEnrollmentToken, forge.Key(t))
	asked.Segment = "core"
	if next := rig.Must(h.ask(first, asked)); next.URI != first.URI {
		t.Errorf("%s became %s", first.URI, next.URI)
	}
}

func TestImpossibleTokensAreRefused(t *testing.T) {
	h := newHub(t)
	for _, order := range []enrollment.TokenRequest{{Uses: -1}, {RequireTPM: new(true)}, {Binding: lineage.Binding{Segment: "a b"}}} {
		h.expect(errorOf(h.CreateToken(t.Context(), operator, order)), fault.Malformed)
	}
	id := h.enroll().AgentID
	h.expect(errorOf(h.CreateRecoveryToken(t.Context(), operator, id, enrollment.TokenRequest{Uses: 2})), fault.Malformed)
	h.expect(errorOf(h.CreateRecoveryToken(t.Context(), operator, "nobody", enrollment.TokenRequest{})), fault.NotFound)
	h.hub.RevokeAgent(id)
	h.expect(errorOf(h.CreateRecoveryToken(t.Context(), operator, id, enrollment.TokenRequest{})), fault.Conflict)
}

func TestOnlyALiveTokenStartsAnAttestationAndNoProofIsSkipped(t *testing.T) {
	h := newHub(t)
	h.TPMRoots = x509.NewCertPool()
	challenge := func(token lineage.Token) error {
		return errorOf(h.Challenge(t.Context(), enrollment.Peer{}, message.AttestRequest{Token: token}))
	}
	token := h.hub.Token(enrollment.TokenRequest{RequireTPM: new(true)})
	asked := request(token, forge.Key(t))
	h.expect(errorOf(h.ask(credential{}, asked)), fault.AttestationRequired)
	asked.Proof = "junk"
	for _, err := range []error{errorOf(h.ask(credential{}, asked)), challenge(token)} {
		if fault.CodeOf(err) != fault.AttestationFailed {
			t.Errorf("with no evidence: %v", err)
		}
	}
	h.expect(challenge(new(lineage.TokenRecord).Mint()), fault.TokenUnknown)
	h.expect(challenge(h.enroll().ReEnrollmentToken), fault.CertificateRequired)
	h.now = h.now.Add(time.Hour)
	h.expect(challenge(token), fault.TokenExpired)
}

func TestATokenForOneChipCannotWaiveTheProof(t *testing.T) {
	h := newHub(t)
	h.TPMRoots = x509.NewCertPool()
	order := enrollment.TokenRequest{Chip: attest.ChipOf(forge.Key(t).Public())}
	h.expect(errorOf(h.redeem(h.hub.Token(order), forge.Key(t))), fault.AttestationRequired)
	order.RequireTPM = new(false)
	h.expect(errorOf(h.CreateToken(t.Context(), operator, order)), fault.Malformed)
}
