package enrollment

import (
	"cmp"
	"context"
	"crypto"
	"crypto/subtle"
	"crypto/x509"
	"errors"
	"strings"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/app/records"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Enroll answers an enrollment, a recovery or a rotation. It checks the token before the CSR, whose signature is
// expensive to verify, and stores the certificate before it replies.
func (s *Service) Enroll(ctx context.Context, peer Peer, request message.EnrollRequest) (message.EnrollReply, error) {
	request.Token = trim(request.Token)
	admitted, stored, err := s.authorize(ctx, peer, request.Token)
	if err != nil {
		return message.EnrollReply{}, err
	}
	issue, err := s.issueRequest(peer, s.verifier(admitted.Agent, stored, request.Token), request)
	if err != nil {
		return message.EnrollReply{}, err
	}
	var agent lineage.Agent
	var cert lineage.Certificate
	counter := &s.enrolled
	if request.Token.Kind() == lineage.ReEnrollment {
		counter = &s.rotations
		agent, cert, err = s.rotate(ctx, peer, admitted, issue)
	} else {
		agent, cert, err = s.redeem(ctx, stored, issue)
	}
	if err != nil {
		return message.EnrollReply{}, s.auditRefusal(err, peer, cmp.Or(admitted.Agent.ID, stored.Recovers))
	}
	counter.Add(1)
	return s.reply(agent, cert), nil
}

func (s *Service) reply(agent lineage.Agent, cert lineage.Certificate) message.EnrollReply {
	return message.EnrollReply{
		AgentID:           agent.ID,
		Certificate:       string(pki.EncodeCertificates(&x509.Certificate{Raw: cert.DER})),
		URI:               s.uri(agent).String(),
		ReEnrollmentToken: lineage.ReEnrollmentToken(s.Authority.Secret(), cert.Serial),
		SignedPolicy:      s.Authority.Policy(),
	}
}

// Challenge starts an attestation for a host that holds a token.
func (s *Service) Challenge(ctx context.Context, peer Peer, request message.AttestRequest) (attest.Challenge, error) {
	token := trim(request.Token)
	admitted, stored, err := s.authorize(ctx, peer, token)
	if err == nil && token.Kind() != lineage.ReEnrollment {
		err = s.auditRefusal(stored.Check(s.Now()), peer, stored.Recovers)
	}
	if err != nil {
		return attest.Challenge{}, err
	}
	challenge, err := s.verifier(admitted.Agent, stored, token).Challenge(request.Evidence, []byte(token.Digest()), s.Now())
	return challenge, s.auditRefusal(err, peer, admitted.Agent.ID)
}

// authorize admits the peer's certificate, if there is one, and checks that the token is genuine.
func (s *Service) authorize(ctx context.Context, peer Peer, token lineage.Token) (admitted lineage.AgentRecord, stored lineage.TokenRecord, err error) {
	if admitted, err = s.checkCertificateIfAny(ctx, peer); err != nil {
		return admitted, stored, err
	}
	switch token.Kind() {
	case lineage.ReEnrollment:
		err = s.checkReEnrollment(peer, token)
	case lineage.Enrollment, lineage.Recovery:
		if stored, err = s.Store.Token(ctx, token.Digest()); errors.Is(err, ports.ErrNotFound) {
			err = lineage.UnknownToken()
		}
	default:
		err = lineage.UnknownToken()
	}
	return admitted, stored, s.auditRefusal(err, peer, admitted.Agent.ID)
}

// checkReEnrollment requires both the certificate and its token, so that neither is worth stealing alone.
func (s *Service) checkReEnrollment(peer Peer, token lineage.Token) error {
	if peer.Certificate == nil {
		return certificateRequired()
	}
	wanted := lineage.ReEnrollmentToken(s.Authority.Secret(), pki.SerialOf(peer.Certificate))
	if subtle.ConstantTimeCompare([]byte(token), []byte(wanted)) != 1 {
		return fault.Denied.Errorf("the re-enrollment token is not the one for this certificate").Code(fault.TokenUnknown).
			Hint("state.json and agent.crt are from different times; use a recovery token")
	}
	return nil
}

func (s *Service) issueRequest(peer Peer, verifier attest.Verifier, request message.EnrollRequest) (lineage.IssueRequest, error) {
	issue, _, err := s.issueRequestWithKey(peer, verifier, request)
	return issue, err
}

func (s *Service) issueRequestWithKey(peer Peer, verifier attest.Verifier, request message.EnrollRequest) (lineage.IssueRequest, crypto.PublicKey, error) {
	csr, err := pki.ParseRequest([]byte(request.CSR))
	if err != nil {
		return lineage.IssueRequest{}, nil, err
	}
	issuer, digest := s.Authority.Issuer(peer.Pin), request.Token.Digest()
	issue := lineage.IssueRequest{
		Token: digest, Key: pki.KeyFingerprint(csr.Key), From: peer.origin(), CA: issuer.Chain.Pin(),
		Sealed: request.Proof.Sealed(), PCRs: request.PCRs,
		Profile: identity.Profile{
			Name: csr.Name, Hostname: request.Hostname, Segment: request.Segment, Location: request.Location, Labels: request.Labels,
		},
	}
	issue.Prove = func() (attest.Chip, error) {
		switch {
		case request.Proof == "" && verifier.AllowSealed:
			return attest.Chip{}, fault.Denied.Errorf("the key must be proven to have been made inside a TPM, or to be sealed by one").
				Code(fault.AttestationRequired).Hint("use --key-store 'tpm:?mode=auto'")
		case request.Proof == "":
			return attest.Chip{}, fault.Denied.Errorf("the key must be proven to have been made inside a TPM").
				Code(fault.AttestationRequired).Hint("use --key-store tpm")
		}
		return verifier.Verify(request.Proof, []byte(digest), csr.Key, s.Now())
	}
	issue.Sign = func(agent lineage.Agent, generation pki.Generation) (*x509.Certificate, error) {
		profile := pki.ScoutProfile{
			URI: s.uri(agent), Name: agent.Name, Key: csr.Key, Generation: generation, Life: s.Settings().CertLifetime.Duration(),
			JoinRule: string(agent.Joined.Rule), Instance: string(agent.Joined.Instance),
		}
		if !agent.Chip.IsZero() {
			profile.Chip, profile.Sealed = agent.Chip.Hex(), agent.Sealed
		}
		return issuer.IssueScout(profile, s.Now())
	}
	return issue, csr.Key, issue.Profile.Check()
}

func (s *Service) redeem(ctx context.Context, stored lineage.TokenRecord, issue lineage.IssueRequest) (agent lineage.Agent, cert lineage.Certificate, err error) {
	retry := false
	err = records.Decide(ctx, s.Store, stored.AgentFor(issue.Key), pki.Serial{}, func(record *lineage.AgentRecord) (err error) {
		if retry {
			if stored, err = s.Store.Token(ctx, stored.Digest); err != nil {
				return err
			}
		}
		retry = true
		cert, err = record.Redeem(stored, issue, s.Now())
		agent = record.Agent
		return err
	})
	return agent, cert, err
}

func (s *Service) rotate(ctx context.Context, peer Peer, admitted lineage.AgentRecord, issue lineage.IssueRequest) (agent lineage.Agent, cert lineage.Certificate, err error) {
	presented := pki.SerialOf(peer.Certificate)
	s.limitCertificates(ctx, admitted.Agent.ID, &issue)
	var refusal error
	err = records.DecideFrom(ctx, s.Store, admitted, presented, func(record *lineage.AgentRecord) error {
		cert, refusal = record.Rotate(presented, issue, s.Now())
		if agent = record.Agent; fault.CodeOf(refusal) == fault.TooManyCertificates {
			return nil // its flag is stored
		}
		return refusal
	})
	return agent, cert, cmp.Or(err, refusal)
}

func (s *Service) uri(agent lineage.Agent) spiffeid.ID {
	return identity.AgentURI(s.Authority.TrustDomain(), agent.Segment, agent.ID)
}

func (s *Service) verifier(admitted lineage.Agent, stored lineage.TokenRecord, token lineage.Token) attest.Verifier {
	verifier := attest.Verifier{Roots: s.TPMRoots, Secret: s.Authority.Secret(), AllowSealed: stored.AllowSealed}
	if token.Kind() == lineage.ReEnrollment {
		verifier.Known, verifier.AllowSealed = admitted.Chip, admitted.Sealed
	} else if stored.NoEKCert {
		verifier.Known = stored.Chip
	}
	return verifier
}

func trim(token lineage.Token) lineage.Token { return lineage.Token(strings.TrimSpace(string(token))) }

func (s *Service) limitCertificates(ctx context.Context, id identity.AgentID, issue *lineage.IssueRequest) {
	if counts, ok := s.Store.(ports.CertificateCounts); ok {
		issue.MaxCertificates = s.Settings().MaxCertificates
		issue.CountUnexpired = func(limit int) (int, error) { return counts.CountUnexpired(ctx, id, s.Now(), limit) }
	}
}
