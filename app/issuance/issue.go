package issuance

import (
	"context"
	"crypto/x509"
	"errors"
	"math"
	"slices"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

// RulesVersion is 0 in a deployment that has never had a rule.
func (s *Service) RulesVersion() int64 { return s.Rules.Current().Version }

// Manifest lists an agent's identities.
func (s *Service) Manifest(ctx context.Context, agent lineage.Agent) (workload.Manifest, error) {
	// The host may have had its notice from a Hub that is ahead of this one.
	if err := s.Rules.CatchUp(ctx); err != nil {
		return workload.Manifest{}, err
	}
	rules := s.Rules.Current()
	manifest := workload.Manifest{
		Versions: s.versions(rules, agent.AssignmentsVersion()), Identities: append([]workload.Identity{}, s.identities(rules, agent)...),
	}
	var err error
	if len(manifest.Identities) > 0 {
		manifest.Recorded, err = s.Store.WorkloadSerials(ctx, agent.ID)
	}
	return manifest, err
}

// Certificate signs a certificate, and records it before it answers.
func (s *Service) Certificate(ctx context.Context, agent lineage.Agent, request workload.CertificateRequest) (workload.CertificateReply, error) {
	rules := s.Rules.Current()
	chain, refused := s.issue(ctx, rules, agent, request)
	// The rules are checked after the record is stored. So an edit that revokes either finds the
	// record, or is seen here, and then the certificate never leaves the Hub.
	if err := s.Rules.CatchUp(ctx); err != nil {
		return workload.CertificateReply{}, err
	}
	if s.Rules.Current().Version != rules.Version {
		return workload.CertificateReply{}, ports.ErrConflict
	}
	if refused != nil {
		return workload.CertificateReply{}, refused
	}
	s.certificates.Add(1)
	return workload.CertificateReply{Chain: string(pki.EncodeCertificates(chain...))}, nil
}

func (s *Service) issue(ctx context.Context, rules workload.Rules, agent lineage.Agent, request workload.CertificateRequest) ([]*x509.Certificate, error) {
	id, err := s.identity(rules, agent, request.Name)
	if err != nil {
		return nil, err
	}
	issuer, err := s.Authority.WorkloadIssuer()
	if err != nil {
		return nil, err
	}
	// An agent's requests take turns, or many at once would all count the same certificates.
	own := s.limits.of(agent.ID)
	s.awaitingOwnTurn.Add(1)
	err = own.turn.Acquire(ctx, 1)
	if s.awaitingOwnTurn.Add(-1); err != nil {
		return nil, err
	}
	defer own.turn.Release(1)
	// Nearly every host is far from the bound, so the store counts as it writes. After one refusal, it counts first.
	limit := workload.FreeCertificates
	if own.mayBeAtBound {
		if err := s.checkBound(ctx, agent, id); err != nil {
			return nil, err
		}
		limit = math.MaxInt
	}
	key, err := request.Key(id.KeyType)
	if err != nil {
		return nil, err
	}
	now := s.Now()
	cert, err := issuer.IssueWorkload(pki.WorkloadProfile{URI: id.ID, Name: string(id.Name), DNS: id.DNS, Key: key, Life: id.Life.Duration()}, now)
	if err != nil {
		return nil, err
	}
	err = s.Store.AddWorkloadCertificate(ctx, workload.Issued{
		Serial: pki.SerialOf(cert), Agent: agent.ID, Name: id.Name, Content: id.Digest(), Rules: rules.Version,
		CA: issuer.Chain.Pin(), IssuedAt: now, NotAfter: cert.NotAfter,
	}, agent.Revision, limit)
	if errors.Is(err, ports.ErrConflict) {
		own.mayBeAtBound = true
	}
	return append([]*x509.Certificate{cert}, issuer.Chain.Intermediates()...), err
}

func (s *Service) checkBound(ctx context.Context, agent lineage.Agent, id workload.Identity) error {
	now := s.Now()
	held, err := s.Store.HeldWorkloadCertificates(ctx, agent.ID, id, now)
	if wait := held.Wait(id.Life.Duration(), now); err == nil && wait > 0 {
		return fault.Unreachable.Errorf("the agent has %d certificates for %s, and gets the next in %s", held.Count, id.Name, span.Span(wait.Truncate(time.Second)+time.Second)).
			Code(fault.TooManyCertificates).RetryAfter(wait).Hint("Scout may be unable to keep them; run `scout doctor` on the host")
	}
	return err
}

// Token signs a JWT-SVID.
func (s *Service) Token(ctx context.Context, agent lineage.Agent, request workload.TokenRequest) (workload.TokenReply, error) {
	if err := request.CheckAudience(); err != nil {
		return workload.TokenReply{}, err
	}
	if !s.limits.of(agent.ID).tokens.Allow() {
		return workload.TokenReply{}, fault.Unreachable.Errorf("the agent asks for more than %d tokens a second", tokensPerSecond).
			Code(fault.Throttled).RetryAfter(time.Second).Hint("use fewer audiences; Scout caches a token for each")
	}
	if err := s.Rules.CatchUp(ctx); err != nil {
		return workload.TokenReply{}, err
	}
	id, err := s.identity(s.Rules.Current(), agent, request.Name)
	if err != nil {
		return workload.TokenReply{}, err
	}
	token, err := s.Authority.SignWorkloadToken(ctx, id.ID, request.Audience)
	if err == nil {
		s.tokens.Add(1)
	}
	return workload.TokenReply{Token: token}, err
}

// identity refuses another host's rule and an unknown one alike.
func (s *Service) identity(rules workload.Rules, agent lineage.Agent, name workload.Name) (workload.Identity, error) {
	own := s.identities(rules, agent)
	if i := slices.IndexFunc(own, func(id workload.Identity) bool { return id.Name == name }); i >= 0 {
		return own[i], nil
	}
	return workload.Identity{}, fault.Denied.Errorf("no rule gives this host the workload %.80q", name).Code(fault.Forbidden).
		Hint("`scout-hub workload show NAME` says which hosts have it, and why others do not")
}
