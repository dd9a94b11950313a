package enrollment

import (
	"context"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/hosttrust"
)

// HostTrust gives the issuing CAs' bundle and CRLs.
type HostTrust interface {
	// Version is 0 until a host has asked. It answers from memory.
	Version() int64
	Latest(ctx context.Context) (hosttrust.Offer, error)
}

// OfferHostTrust returns the bundle and the CRLs to an admitted agent.
func (s *Service) OfferHostTrust(ctx context.Context, peer Peer) (hosttrust.Offer, error) {
	if s.HostTrust == nil {
		return hosttrust.Offer{}, fault.Usage.Errorf("this Hub serves no bundle for hosts").Code(fault.NotFound)
	}
	if _, err := s.checkCertificate(ctx, peer, s.Settings().ExpiryGrace.Duration()); err != nil {
		return hosttrust.Offer{}, err
	}
	return s.HostTrust.Latest(ctx)
}

// hostTrustVersion is at least 1 on a Hub that would make a bundle if a host asked.
func (s *Service) hostTrustVersion() int64 {
	if s.HostTrust == nil {
		return 0
	}
	return max(s.HostTrust.Version(), 1)
}
