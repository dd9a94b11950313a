package enrollment

import (
	"context"
	"errors"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

// Workloads answers an admitted agent's requests for its workloads. A method fails with
// ports.ErrConflict if the agent or the rules have changed meanwhile.
type Workloads interface {
	// RulesVersion answers from memory.
	RulesVersion() int64
	Manifest(ctx context.Context, agent lineage.Agent) (workload.Manifest, error)
	Trust(ctx context.Context) (workload.Trust, error)
	Certificate(ctx context.Context, agent lineage.Agent, request workload.CertificateRequest) (workload.CertificateReply, error)
	Token(ctx context.Context, agent lineage.Agent, request workload.TokenRequest) (workload.TokenReply, error)
}

// WorkloadManifest lists the identities of the peer's workloads.
func (s *Service) WorkloadManifest(ctx context.Context, peer Peer) (workload.Manifest, error) {
	return asAgent(ctx, s, peer, func(agent lineage.Agent) (workload.Manifest, error) {
		s.admitted.remember(peer.Certificate, asOfNow(agent))
		return s.Workloads.Manifest(ctx, agent)
	})
}

// WorkloadTrust returns the workloads' bundle and CRLs.
func (s *Service) WorkloadTrust(ctx context.Context, peer Peer) (workload.Trust, error) {
	return asAgent(ctx, s, peer, func(lineage.Agent) (workload.Trust, error) { return s.Workloads.Trust(ctx) })
}

// WorkloadCertificate issues a certificate for one of the peer's workloads.
func (s *Service) WorkloadCertificate(ctx context.Context, peer Peer, request workload.CertificateRequest) (workload.CertificateReply, error) {
	issue := func(admitted admission) (workload.CertificateReply, error) {
		reply, err := s.Workloads.Certificate(ctx, admitted.value, request)
		if err == nil {
			// It keeps its age, or a host that keeps asking would never have its contact noted.
			s.admitted.remember(peer.Certificate, admitted)
		}
		return reply, err
	}
	// A certificate is recorded only at the agent's revision, so the agent need not be read again. A refusal is
	// always decided by the stored agent. An outage is not waited for twice.
	if admitted, ok := s.admitted.take(peer.Certificate, s.Authority.Accepted(), s.Now()); ok {
		if reply, err := issue(admitted); err == nil || isOutage(err) {
			return reply, err
		}
	}
	return asAgent(ctx, s, peer, func(agent lineage.Agent) (workload.CertificateReply, error) { return issue(asOfNow(agent)) })
}

func isOutage(err error) bool {
	return fault.KindOf(err) == fault.Unreachable && fault.CodeOf(err) != fault.TooManyCertificates && !errors.Is(err, ports.ErrConflict)
}

// WorkloadToken issues a token for one of the peer's workloads.
func (s *Service) WorkloadToken(ctx context.Context, peer Peer, request workload.TokenRequest) (workload.TokenReply, error) {
	return asAgent(ctx, s, peer, func(agent lineage.Agent) (workload.TokenReply, error) { return s.Workloads.Token(ctx, agent, request) })
}

// asAgent admits the peer before each try, since the conflict may be its revocation.
func asAgent[Reply any](ctx context.Context, s *Service, peer Peer, answer func(lineage.Agent) (Reply, error)) (none Reply, err error) {
	const tries = 4
	if s.Workloads == nil {
		return none, fault.Usage.Errorf("this Hub serves no workloads").Code(fault.NotFound)
	}
	for range tries {
		agent, err := s.Admit(ctx, peer)
		if err != nil {
			return none, err
		}
		if reply, err := answer(agent); !errors.Is(err, ports.ErrConflict) {
			return reply, s.auditRefusal(err, peer, agent.ID)
		}
	}
	return none, fault.Unreachable.Errorf("the agent or the rules kept changing during the request").Code(fault.Unavailable).Hint("try again shortly")
}
