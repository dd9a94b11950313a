package joining

import (
	"slices"
	"testing"
	"time"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
)

func TestARevokedInstanceStaysBarred(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s *site) {
		other := s.rule("other")
		other.OIDC.RejoinAfter = join.MinUnseen
		s.AddJoinRule(other)
		first := s.joined("cloud", "1")
		s.refuses("a second key", "cloud", "1")
		s.RevokeAgent(first.AgentID)
		barred := func() {
			t.Helper()
			s.refuses("is barred", "cloud", "1")
			s.refuses("is barred", "other", "1")
		}
		barred()
		s.prune()
		barred()
		s.backUp()()
		barred()

		if bars := rig.Must(s.Joining.Bars(t.Context())); len(bars) != 1 || bars[0].Agent != first.AgentID {
			t.Fatalf("the bars are %+v", bars)
		}
		rig.Must(s.Joining.Unbar(t.Context(), setup.Operator, string(first.AgentID)))
		if s.joined("other", "1").AgentID == first.AgentID {
			t.Error("the revoked agent is back")
		}
		wantCode(t, s.present(first), fault.AgentRevoked)
		wantCode(t, errOf(s.Enrollment.Join(t.Context(), enrollment.Peer{Certificate: first.Cert}, message.JoinRequest{})), fault.AgentRevoked)
		wantCode(t, errOf(s.Joining.Unbar(t.Context(), setup.Operator, string(lineage.JoinedAs(first.Cert).Instance))), fault.NotFound)
	})
}

func TestAClaimIsOneInstanceHoweverItIsSpelled(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for name, claim := range map[lineage.JoinRule]join.Claim{"plain": "project", "pointer": "/project"} {
		rule := s.rule(name)
		rule.OIDC.InstanceClaim = claim
		s.AddJoinRule(rule)
	}
	s.joined("plain", "1")
	s.refuses("a second key", "pointer", "2")
}

func TestAdoptionKnowsTheInstance(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s *site) {
		restore := s.backUp()
		joined := s.joined("cloud", "1")
		rotated := rig.Must(s.Ask(enrollment.Peer{Certificate: joined.Cert}, hubtest.Request(joined.ReEnrollmentToken, "", newKey())))
		restore()
		rig.OK(t, s.present(rotated))
		if agent := s.Agent(joined.AgentID); agent.Joined != lineage.JoinedAs(joined.Cert) || len(agent.Flags()) > 0 {
			t.Errorf("it was adopted as %+v", agent)
		}
		s.refuses("a second key", "cloud", "1")
		s.RevokeAgent(joined.AgentID)
		s.refuses("is barred", "cloud", "1")

		// A second key comes before the adoption. Neither host is stranded, and the operator is told.
		restore()
		second := s.joined("cloud", "1")
		rig.OK(t, s.present(rotated))
		if !slices.Contains(s.Agent(joined.AgentID).Flags(), lineage.SharedInstance) {
			t.Error("the adopted agent is not flagged")
		}
		s.refuses("which has 2 agents", "cloud", "1")

		restore()
		rig.OK(t, s.present(second))
		s.RevokeAgent(second.AgentID)
		wantCode(t, s.present(rotated), fault.AgentRevoked)
	})
}

// run lets time pass with a Hub running.
func (s *site) run(d time.Duration) {
	for rig.OK(s.t, s.Joining.NoteRunning(s.t.Context())); d > 0; d -= 50 * time.Second {
		s.pass(min(d, 50*time.Second))
		rig.OK(s.t, s.Joining.NoteRunning(s.t.Context()))
	}
}

func TestARejoinNeedsTheAgentUnseenWhileHubsRun(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s *site) {
		const early = "has not been unseen for 10m"
		for _, name := range []lineage.JoinRule{"cloud", "other"} {
			rule := s.rule(name)
			rule.OIDC.RejoinAfter = span.Span(10 * time.Minute)
			s.AddJoinRule(rule)
		}
		first := s.joined("cloud", "1")
		s.run(9 * time.Minute)
		s.refuses(early, "cloud", "1")
		rig.OK(t, s.present(first))
		s.run(9 * time.Minute)
		s.refuses(early, "cloud", "1")
		rig.OK(t, s.Store.Sight(t.Context(), []ports.LastHeartbeat{{Agent: first.AgentID, At: s.Now()}}))
		s.run(9 * time.Minute)
		s.refuses(early, "cloud", "1")

		s.pass(time.Hour) // an outage, or a step of the clock
		s.refuses(early, "cloud", "1")
		s.run(9 * time.Minute)
		s.refuses(early, "cloud", "1")
		s.run(2 * time.Minute)
		s.refuses("from the rule cloud", "other", "1")

		key := newKey()
		ask := func() hubtest.Credential {
			return rig.Must(s.send("cloud", key, s.issuer.Token(s.audience(key), machine("1"))))
		}
		second := ask()
		if second.AgentID != first.AgentID || ask().EnrollReply != second.EnrollReply || !slices.Contains(s.Agent(first.AgentID).Flags(), lineage.Rejoined) {
			t.Errorf("it rejoined as %+v", s.Agent(second.AgentID))
		}
		rig.OK(t, s.present(second))
		wantCode(t, s.present(first), fault.CertificateRevoked)
		s.refuses(early, "cloud", "1")
	})
}

func TestUnseenAgentsAreForgottenAndJoinAgain(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s *site) {
		ctx, rule := t.Context(), s.rule("cloud")
		rule.ForgetAfter = span.Span(span.Day)
		s.AddJoinRule(rule)
		s.AddJoinRule(s.rule("kept"))
		away, checking, revoked, ofAnotherRule := s.host("1"), s.host("2"), s.host("3"), s.joined("kept", "4")
		rig.Must(away.Enroll(ctx))
		rig.Must(checking.Enroll(ctx))
		rig.Must(revoked.Enroll(ctx))
		was, wasRevoked := away.Status().AgentID, revoked.Status().AgentID
		s.RevokeAgent(wasRevoked)

		s.pass(13 * time.Hour)
		rig.OK(t, checking.Check(ctx)) // it reaches only the enrollment port
		// A break does not start the whole day again. One record stands for those of the 12 hours since.
		rig.OK(t, s.Joining.NoteRunning(ctx))
		s.pass(12*time.Hour + time.Second)
		rig.OK(t, s.Store.NoteRunning(ctx, s.Now(), 13*time.Hour))
		rig.OK(t, s.Joining.Forget(ctx))
		if !s.Agent(was).Pruned || !s.Agent(wasRevoked).Pruned || s.Agent(checking.Status().AgentID).Pruned || s.Agent(ofAnotherRule.AgentID).Pruned {
			t.Fatalf("these are left: %+v", s.agents())
		}

		rig.OK(t, s.Restart()) // as its loops would, it signs a current staple
		away.Restart().Start()
		rig.Eventually(t, "the host to join again", func() bool {
			status := away.Status()
			return status.AgentID != was && status.Connected && len(status.Warnings) == 0
		})

		s.refused("is barred", func() error { return revoked.Replace(ctx) })
		wantCode(t, revoked.Check(ctx), fault.AgentRevoked)
		rig.Must(s.Joining.Unbar(ctx, setup.Operator, string(wasRevoked)))
		if rig.OK(t, revoked.Check(ctx)); revoked.Status().AgentID == wasRevoked {
			t.Error("the unbarred host has not joined again")
		}
	})
}

func TestARevokedHostThatHadATokenDoesNotJoin(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	host := s.host("1")
	host.Config.Token = s.Token(enrollment.TokenRequest{})
	rig.Must(host.Restart().Enroll(t.Context()))
	s.RevokeAgent(host.Status().AgentID)
	host.Config.Token = ""
	rig.OK(t, host.Restart().Open(t.Context()))
	if wantCode(t, host.Check(t.Context()), fault.AgentRevoked); s.issuer.Issued.Load() != 0 {
		t.Error("it asked for an OIDC token")
	}
}
