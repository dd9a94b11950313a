package enrollment

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"

	"cyphers.example/scout/app/records"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// ChallengeReturn starts a return by chip. It reads no record of the claim's agent, so it tells a stranger nothing.
func (s *Service) ChallengeReturn(ctx context.Context, peer Peer, claim attest.ReturnClaim) (attest.ReturnChallenge, error) {
	if _, err := s.checkCertificateIfAny(ctx, peer); err != nil {
		return attest.ReturnChallenge{}, err
	}
	challenge, err := attest.Verifier{Secret: s.Authority.Secret()}.ChallengeReturn(claim, s.Now())
	return challenge, s.auditRefusal(err, peer, "")
}

// Return gives a host that has proven its chip a certificate, if that is approved. Otherwise it records the request.
func (s *Service) Return(ctx context.Context, peer Peer, request message.ReturnRequest) (message.EnrollReply, error) {
	if _, err := s.checkCertificateIfAny(ctx, peer); err != nil {
		return message.EnrollReply{}, err
	}
	attempt, id, err := s.returnAttempt(ctx, peer, request)
	if err != nil {
		return message.EnrollReply{}, s.auditRefusal(err, peer, "")
	}
	issue, err := s.issueRequest(peer, attest.Verifier{}, message.EnrollRequest{
		CSR: request.CSR, Hostname: request.Hostname, Location: request.Location, Labels: request.Labels,
	})
	if err != nil {
		return message.EnrollReply{}, err
	}
	s.limitCertificates(ctx, id, &issue)
	var agent lineage.Agent
	var cert lineage.Certificate
	var refusal error
	err = records.Decide(ctx, s.Store, id, pki.SerialOf(attempt.Old.Certificate), func(record *lineage.AgentRecord) (err error) {
		if attempt.Selection, err = s.selection(ctx, id); err != nil {
			return err
		}
		cert, refusal = record.Return(attempt, issue, s.Now())
		if agent = record.Agent; errors.Is(refusal, lineage.ErrAwaitsApproval) || fault.CodeOf(refusal) == fault.TooManyCertificates {
			return nil // the request or the flag is stored
		}
		return refusal
	})
	if agent.Revision == 0 || agent.Chip != attempt.Proven.Chip {
		id = "" // anyone can name any agent
	} else if agent.Waiting() {
		s.noteContact(ctx, agent)
	}
	if errors.Is(refusal, lineage.ErrAwaitsApproval) && err == nil {
		return message.EnrollReply{}, refusal // the request is audited once
	}
	if err := s.auditRefusal(cmp.Or(err, refusal), peer, id); err != nil {
		return message.EnrollReply{}, err
	}
	s.enrolled.Add(1)
	return s.reply(agent, cert), nil
}

// returnAttempt checks the proof before anything is read from the database.
func (s *Service) returnAttempt(ctx context.Context, peer Peer, request message.ReturnRequest) (attempt lineage.ReturnAttempt, id identity.AgentID, err error) {
	if attempt.Proven, err = (attest.Verifier{Secret: s.Authority.Secret()}).VerifyReturn(request.Claim, request.Answer, s.Now()); err != nil {
		return attempt, "", err
	}
	old, err := x509.ParseCertificate(request.Claim.Certificate)
	if err != nil {
		return attempt, "", err
	}
	uri := identity.URIOf(old)
	_, id, ok := identity.AgentOf(uri)
	if !ok || !uri.MemberOf(s.Authority.TrustDomain()) {
		return attempt, "", lineage.UnknownCertificate()
	}
	attempt.Old = lineage.PresentedCertificate{Certificate: old, From: peer.origin(), Grace: s.Settings().ExpiryGrace.Duration(), CAs: s.Authority.Accepted(), Holders: s.holders(ctx)}
	attempt.Approvals, err = s.PCRApprovals(ctx)
	return attempt, id, err
}

// selection is the last that the agent gave, on either port.
func (s *Service) selection(ctx context.Context, id identity.AgentID) (attest.PCRs, error) {
	store, err := s.returnStore()
	if err != nil {
		return 0, err
	}
	for entry, err := range store.Members(ctx, ports.AgentFilter{ID: id}) {
		return entry.PCRSelection(), err
	}
	return 0, nil
}
