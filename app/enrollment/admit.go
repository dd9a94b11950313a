package enrollment

import (
	"cmp"
	"context"
	"time"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
)

// Admit judges a certificate for NATS, where none is accepted past its expiry. It returns
// the agent, whose current certificate this now is. Only a fault.Denied error is a verdict.
func (s *Service) Admit(ctx context.Context, peer Peer) (lineage.Agent, error) {
	family, err := s.admit(ctx, peer, 0)
	return family.Agent, err
}

// Describe tells anyone where the brokers are, and how the pins have moved.
func (s *Service) Describe(ctx context.Context, peer Peer) (message.HubInfo, error) {
	if _, err := s.admitIfPresented(ctx, peer); err != nil {
		return message.HubInfo{}, err
	}
	return message.HubInfo{Brokers: s.Brokers, Successions: append([]policy.Succession{}, s.Authority.Successions()...), Time: s.Now().UTC()}, nil
}

// Policy gives an agent the current policy.
func (s *Service) Policy(ctx context.Context, peer Peer) (message.SignedPolicy, error) {
	if _, err := s.admit(ctx, peer, s.Settings().ExpiryGrace.Duration()); err != nil {
		return message.SignedPolicy{}, err
	}
	return s.Authority.Policy(), nil
}

func (s *Service) admitIfPresented(ctx context.Context, peer Peer) (lineage.AgentRecord, error) {
	if peer.Certificate == nil {
		return lineage.AgentRecord{}, nil
	}
	return s.admit(ctx, peer, s.Settings().ExpiryGrace.Duration())
}

func (s *Service) admit(ctx context.Context, peer Peer, grace time.Duration) (admitted lineage.AgentRecord, err error) {
	if peer.Certificate == nil {
		return admitted, s.counted(certificateRequired(), peer, "")
	}
	uri := identity.URIOf(peer.Certificate)
	_, id, ok := identity.AgentOf(uri)
	if !ok || !uri.MemberOf(s.Authority.TrustDomain()) {
		return admitted, s.counted(lineage.UnknownCertificate(), peer, "")
	}
	serial := pki.SerialOf(peer.Certificate)
	var verdict error
	err = state.Decide(ctx, s.Store, id, serial, func(family *lineage.AgentRecord) error {
		verdict = family.Admit(lineage.PresentedCertificate{
			Certificate: peer.Certificate, From: peer.origin(), Grace: grace,
			CAs: s.Authority.Accepted(), JustRetired: s.retired.recently(serial),
		}, s.Now())
		s.retired.note(family)
		admitted = family.Stored()
		return nil // a refusal may raise the clone flag, which is stored
	})
	if err := cmp.Or(s.counted(verdict, peer, id), err); err != nil {
		return lineage.AgentRecord{}, err
	}
	return admitted, nil
}

func certificateRequired() error {
	return fault.Denied.Errorf("this request needs the agent's certificate").Code(fault.CertificateRequired).
		Hint("a load balancer in front of the Hub must pass TLS through; a host without its key needs a recovery token")
}
