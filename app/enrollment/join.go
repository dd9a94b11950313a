package enrollment

import (
	"context"
	"errors"
	"time"

	"cyphers.example/scout/app/joining"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

const (
	// contactInterval bounds how often a joined host's requests cause a write.
	contactInterval = time.Minute
	contactTimeout  = 2 * time.Second
)

// errJoinRefused is all that a host hears, so that a stranger learns nothing of a rule.
var errJoinRefused = fault.Denied.Errorf("the Hub refuses this join").Code(fault.JoinRefused).
	Hint("`scout-hub audit --action join.refuse` on the Hub has the reason")

// Joins is how many joins were answered since the start.
func (s *Service) Joins() int64 { return s.joins.Load() }

// Join answers a join with a certificate, in one request and one transaction.
func (s *Service) Join(ctx context.Context, peer Peer, request message.JoinRequest) (message.EnrollReply, error) {
	if _, err := s.checkCertificateIfAny(ctx, peer); err != nil {
		return message.EnrollReply{}, err
	}
	agent, cert, err := s.join(ctx, peer, request)
	switch {
	case errors.Is(err, joining.ErrUnknownRule):
		s.Refusals.Count(peer.origin().Did("join.refuse", s.Now(), "%s", err))
		return message.EnrollReply{}, errJoinRefused
	case fault.CodeOf(err) == fault.JoinRefused:
		s.Refusals.Count(peer.origin().Did("join.refuse", s.Now(), "%s: %s", request.Rule, err).About(agent.ID))
		return message.EnrollReply{}, errJoinRefused
	case err != nil:
		return message.EnrollReply{}, s.auditRefusal(err, peer, agent.ID)
	}
	s.joins.Add(1)
	return s.reply(agent, cert), nil
}

// JoinChallenge challenges any TPM, under any rule's name, so that the answer tells nothing of either. The list is
// looked at once the TPM has proved itself.
func (s *Service) JoinChallenge(ctx context.Context, peer Peer, request message.JoinAttestRequest) (attest.Challenge, error) {
	if _, err := s.checkCertificateIfAny(ctx, peer); err != nil {
		return attest.Challenge{}, err
	}
	challenge, err := s.joinVerifier(request.ClaimedChip()).Challenge(request.Evidence, joinBinding(request.Rule), s.Now())
	return challenge, s.auditRefusal(err, peer, "")
}

func (s *Service) joinVerifier(claimed attest.Chip) attest.Verifier {
	return attest.Verifier{Secret: s.Authority.Secret(), Known: claimed, AllowSealed: true}
}

// joinBinding differs from every token's digest.
func joinBinding(rule lineage.JoinRule) []byte { return []byte("join " + rule) }

func (s *Service) join(ctx context.Context, peer Peer, request message.JoinRequest) (agent lineage.Agent, cert lineage.Certificate, _ error) {
	instances, stored := s.Store.(ports.Instances)
	prove := s.proveByToken
	switch {
	case s.Joining == nil || !stored:
		return agent, cert, joining.ErrUnknownRule
	case (request.OIDCToken == "") == (request.Proof == ""):
		return agent, cert, badRequest("a join carries one proof").Hint("send either oidc_token or attestation")
	case request.Proof != "":
		prove = s.proveByChip
	}
	grant, issue, err := prove(ctx, peer, request)
	if err != nil {
		return agent, cert, err
	}
	for {
		holders, err := instances.Holders(ctx, grant.Instance)
		if err != nil {
			return agent, cert, err
		}
		if agent.ID, err = grant.AgentFor(issue.Key, holders); err != nil {
			return agent, cert, err
		}
		if agent, cert, err = s.joinAs(ctx, agent.ID, grant, issue); !errors.Is(err, ports.ErrConflict) {
			return agent, cert, err
		}
	}
}

// joinAs leaves a conflict to its caller, since another agent may have taken the instance.
func (s *Service) joinAs(ctx context.Context, id identity.AgentID, grant lineage.JoinGrant, issue lineage.IssueRequest) (_ lineage.Agent, cert lineage.Certificate, _ error) {
	record, err := s.Store.Family(ctx, id, pki.Serial{})
	if err == nil {
		cert, err = record.Join(grant, issue, s.Now())
	}
	if change, changed := record.Change(); err == nil && changed {
		err = s.Store.Commit(ctx, change)
	}
	return record.Agent, cert, err
}

// proveByToken checks the token before the CSR, whose signature is expensive to verify.
func (s *Service) proveByToken(ctx context.Context, peer Peer, request message.JoinRequest) (_ lineage.JoinGrant, issue lineage.IssueRequest, _ error) {
	grant, claims, err := s.Joining.GrantByToken(ctx, request.Rule, request.OIDCToken)
	if err != nil {
		return grant, issue, err
	}
	if issue, err = s.issueRequest(peer, attest.Verifier{}, enrollRequest(request)); err != nil {
		return grant, issue, err
	}
	return grant, issue, claims.CheckAudience(join.AudienceFor(issue.CA, issue.Key))
}

// proveByChip checks the proof before the rule, so that none of its errors depends on one.
func (s *Service) proveByChip(ctx context.Context, peer Peer, request message.JoinRequest) (grant lineage.JoinGrant, _ lineage.IssueRequest, _ error) {
	verifier := s.joinVerifier(request.Proof.ClaimedChip())
	issue, key, err := s.issueRequestWithKey(peer, verifier, enrollRequest(request))
	if err != nil {
		return grant, issue, err
	}
	chip, err := verifier.Verify(request.Proof, joinBinding(request.Rule), key, s.Now())
	if err != nil {
		return grant, issue, err
	}
	grant, err = s.Joining.GrantByChip(ctx, request.Rule, chip, request.Proof.Sealed())
	return grant, issue, err
}

func enrollRequest(r message.JoinRequest) message.EnrollRequest {
	return message.EnrollRequest{CSR: r.CSR, PCRs: r.PCRs, Hostname: r.Hostname, Segment: r.Segment, Location: r.Location, Labels: r.Labels}
}

// holders is nil for a store that knows no instances.
func (s *Service) holders(ctx context.Context) func(lineage.Instance) ([]lineage.Agent, error) {
	instances, ok := s.Store.(ports.Instances)
	if !ok {
		return nil
	}
	return func(instance lineage.Instance) ([]lineage.Agent, error) { return instances.Holders(ctx, instance) }
}

// noteContact keeps a joined or waiting host that cannot reach NATS from being forgotten or taken over. The request
// does not depend on it, since a host must be served by a database that takes no writes.
func (s *Service) noteContact(ctx context.Context, agent lineage.Agent) {
	instances, ok := s.Store.(ports.Instances)
	now := s.Now()
	if !ok || agent.Joined.Instance == "" && !agent.Waiting() || min(now.Sub(agent.SeenAt).Abs(), now.Sub(agent.ContactAt).Abs()) < contactInterval {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	_ = instances.NoteContact(ctx, agent.ID, now)
}
