package enrollment

import (
	"cmp"
	"context"
	"time"

	"cyphers.example/scout/app/records"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
)

// Admit runs the admission test for NATS, which allows no grace after expiry. It returns the agent, whose current
// certificate is then the peer's. Only a fault.Denied error is a refusal.
func (s *Service) Admit(ctx context.Context, peer Peer) (lineage.Agent, error) {
	record, err := s.checkCertificate(ctx, peer, 0)
	return record.Agent, err
}

// Describe returns the Hub's addresses and the successions. It needs no certificate.
func (s *Service) Describe(ctx context.Context, peer Peer) (message.HubInfo, error) {
	record, err := s.checkCertificateIfAny(ctx, peer)
	if err != nil {
		return message.HubInfo{}, err
	}
	info := message.HubInfo{Brokers: s.Brokers, Successions: append([]policy.Succession{}, s.Authority.Successions()...), Time: s.Now().UTC()}
	info.Assignments, info.HostTrust = record.Agent.AssignmentsVersion(), s.hostTrustVersion()
	if s.Workloads != nil && peer.Certificate != nil {
		info.WorkloadRules = s.Workloads.RulesVersion()
	}
	if s.Addresses != nil {
		info.Addresses = s.Addresses()
	}
	if source, ok := s.Authority.(interface{ PolicyVersion() int64 }); ok {
		info.PolicyVersion = source.PolicyVersion()
	}
	return info, nil
}

// Policy returns the current policy to an admitted agent.
func (s *Service) Policy(ctx context.Context, peer Peer) (message.SignedPolicy, error) {
	if _, err := s.checkCertificate(ctx, peer, s.Settings().ExpiryGrace.Duration()); err != nil {
		return message.SignedPolicy{}, err
	}
	return s.Authority.Policy(), nil
}

func (s *Service) checkCertificateIfAny(ctx context.Context, peer Peer) (lineage.AgentRecord, error) {
	if peer.Certificate == nil {
		return lineage.AgentRecord{}, nil
	}
	return s.checkCertificate(ctx, peer, s.Settings().ExpiryGrace.Duration())
}

// checkCertificate runs the admission test, and stores what it changes.
func (s *Service) checkCertificate(ctx context.Context, peer Peer, grace time.Duration) (admitted lineage.AgentRecord, err error) {
	if peer.Certificate == nil {
		return admitted, s.auditRefusal(certificateRequired(), peer, "")
	}
	uri := identity.URIOf(peer.Certificate)
	_, id, ok := identity.AgentOf(uri)
	if !ok || !uri.MemberOf(s.Authority.TrustDomain()) {
		return admitted, s.auditRefusal(lineage.UnknownCertificate(), peer, "")
	}
	serial := pki.SerialOf(peer.Certificate)
	var refusal error
	err = records.Decide(ctx, s.Store, id, serial, func(record *lineage.AgentRecord) error {
		refusal = record.Admit(lineage.PresentedCertificate{Certificate: peer.Certificate, From: peer.origin(), Grace: grace, CAs: s.Authority.Accepted(), JustRetired: s.retired.recently(serial), Holders: s.holders(ctx)}, s.Now())
		s.retired.note(record)
		admitted = record.Stored()
		return nil
	})
	if err := cmp.Or(s.auditRefusal(refusal, peer, id), err); err != nil {
		return lineage.AgentRecord{}, err
	}
	s.noteContact(ctx, admitted.Agent)
	return admitted, nil
}

func certificateRequired() error {
	return fault.Denied.Errorf("this request needs the agent's certificate").Code(fault.CertificateRequired).
		Hint("a load balancer in front of the Hub must pass TLS through; a host without its key needs a recovery token")
}
