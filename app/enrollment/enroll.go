package enrollment

import (
	"cmp"
	"context"
	"crypto/subtle"
	"crypto/x509"
	"errors"
	"strings"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Enroll answers a request for a first, a recovered or a next certificate. The token is
// checked before the CSR, whose signature is dear, and the answer is stored before it is given.
func (s *Service) Enroll(ctx context.Context, peer Peer, request message.EnrollRequest) (message.EnrollReply, error) {
	request.Token = trim(request.Token)
	presenter, grant, err := s.authorize(ctx, peer, request.Token)
	if err != nil {
		return message.EnrollReply{}, err
	}
	app, err := s.application(peer, presenter.Agent, request)
	if err != nil {
		return message.EnrollReply{}, err
	}
	var agent lineage.Agent
	var cert lineage.Certificate
	if request.Token.Kind() == lineage.ReEnrollment {
		agent, cert, err = s.rotate(ctx, peer, presenter, app)
	} else {
		agent, cert, err = s.redeem(ctx, grant, app)
	}
	if err != nil {
		return message.EnrollReply{}, s.counted(err, peer, cmp.Or(presenter.Agent.ID, grant.Recovers))
	}
	return message.EnrollReply{
		AgentID:           agent.ID,
		Certificate:       string(pki.EncodeCertificates(&x509.Certificate{Raw: cert.DER})),
		URI:               s.uri(agent).String(),
		ReEnrollmentToken: lineage.ReEnrollmentToken(s.Authority.Secret(), cert.Serial),
		SignedPolicy:      s.Authority.Policy(),
	}, nil
}

// Challenge starts an attestation, for someone who holds a token.
func (s *Service) Challenge(ctx context.Context, peer Peer, request message.AttestRequest) (attest.Challenge, error) {
	token := trim(request.Token)
	presenter, grant, err := s.authorize(ctx, peer, token)
	if err == nil && token.Kind() != lineage.ReEnrollment {
		err = s.counted(grant.Check(s.Now()), peer, grant.Recovers)
	}
	if err != nil {
		return attest.Challenge{}, err
	}
	challenge, err := s.verifier(presenter.Agent, token).Challenge(request.Evidence, []byte(token.Digest()), s.Now())
	return challenge, s.counted(err, peer, presenter.Agent.ID)
}

// authorize judges the certificate, if there is one, and finds the token genuine.
func (s *Service) authorize(ctx context.Context, peer Peer, token lineage.Token) (presenter lineage.AgentRecord, grant lineage.TokenRecord, err error) {
	if presenter, err = s.admitIfPresented(ctx, peer); err != nil {
		return presenter, grant, err
	}
	switch token.Kind() {
	case lineage.ReEnrollment:
		err = s.checkReEnrollment(peer, token)
	case lineage.Enrollment, lineage.Recovery:
		if grant, err = s.Store.Token(ctx, token.Digest()); errors.Is(err, ports.ErrNotFound) {
			err = lineage.UnknownToken()
		}
	default:
		err = lineage.UnknownToken()
	}
	return presenter, grant, s.counted(err, peer, presenter.Agent.ID)
}

// checkReEnrollment needs the certificate and its token both, so that neither is worth stealing alone.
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

func (s *Service) application(peer Peer, presenter lineage.Agent, request message.EnrollRequest) (lineage.IssueRequest, error) {
	csr, err := pki.ParseRequest([]byte(request.CSR))
	if err != nil {
		return lineage.IssueRequest{}, err
	}
	issuer, digest := s.Authority.Issuer(peer.Pin), request.Token.Digest()
	app := lineage.IssueRequest{
		Token: digest, Key: pki.KeyFingerprint(csr.Key), From: peer.origin(), CA: issuer.Chain.Pin(),
		Profile: identity.Profile{
			Name: csr.Name, Hostname: request.Hostname, Segment: request.Segment, Location: request.Location, Labels: request.Labels,
		},
	}
	app.Prove = func() (attest.Chip, error) {
		if request.Proof == "" {
			return attest.Chip{}, fault.Denied.Errorf("the key must be proven to have been made inside a TPM").
				Code(fault.AttestationRequired).Hint("use --key-store tpm")
		}
		return s.verifier(presenter, request.Token).Verify(request.Proof, []byte(digest), csr.Key, s.Now())
	}
	app.Sign = func(agent lineage.Agent, generation pki.Generation) (*x509.Certificate, error) {
		profile := pki.ScoutProfile{
			URI: s.uri(agent), Name: agent.Name, Key: csr.Key, Generation: generation, Life: s.Settings().CertLifetime.Duration(),
		}
		if !agent.Chip.IsZero() {
			profile.Chip = agent.Chip.Hex()
		}
		return issuer.IssueScout(profile, s.Now())
	}
	return app, app.Profile.Check()
}

func (s *Service) redeem(ctx context.Context, grant lineage.TokenRecord, app lineage.IssueRequest) (agent lineage.Agent, cert lineage.Certificate, err error) {
	retry := false
	err = state.Decide(ctx, s.Store, grant.AgentFor(app.Key), pki.Serial{}, func(family *lineage.AgentRecord) (err error) {
		if retry { // the race may have been for the token's last use
			if grant, err = s.Store.Token(ctx, grant.Digest); err != nil {
				return err
			}
		}
		retry = true
		cert, err = family.Redeem(grant, app, s.Now())
		agent = family.Agent
		return err
	})
	if err == nil {
		s.enrolled.Add(1)
	}
	return agent, cert, err
}

func (s *Service) rotate(ctx context.Context, peer Peer, admitted lineage.AgentRecord, app lineage.IssueRequest) (agent lineage.Agent, cert lineage.Certificate, err error) {
	presented := pki.SerialOf(peer.Certificate)
	err = state.DecideFrom(ctx, s.Store, admitted, presented, func(family *lineage.AgentRecord) (err error) {
		cert, err = family.Rotate(presented, app, s.Now())
		agent = family.Agent
		return err
	})
	if err == nil {
		s.rotations.Add(1)
	}
	return agent, cert, err
}

func (s *Service) uri(agent lineage.Agent) spiffeid.ID {
	return identity.AgentURI(s.Authority.TrustDomain(), agent.Segment, agent.ID)
}

func (s *Service) verifier(presenter lineage.Agent, token lineage.Token) attest.Verifier {
	verifier := attest.Verifier{Roots: s.TPMRoots, Secret: s.Authority.Secret()}
	if token.Kind() == lineage.ReEnrollment {
		verifier.Known = presenter.Chip
	}
	return verifier
}

func trim(token lineage.Token) lineage.Token { return lineage.Token(strings.TrimSpace(string(token))) }
