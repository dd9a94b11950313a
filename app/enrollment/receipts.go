package enrollment

import (
	"context"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
)

// Receipts takes an admitted agent's receipt of its assignments, if any, and returns the current one.
type Receipts interface {
	Exchange(ctx context.Context, agent lineage.Agent, from audit.Origin, held policy.SignedReceipt) (policy.SignedReceipt, error)
}

// ExchangeReceipt serves an admitted agent.
func (s *Service) ExchangeReceipt(ctx context.Context, peer Peer, held message.Receipt) (reply message.Receipt, err error) {
	record, err := s.checkCertificate(ctx, peer, s.Settings().ExpiryGrace.Duration())
	if err == nil && s.Receipts != nil {
		reply.Receipt, err = s.Receipts.Exchange(ctx, record.Agent, peer.origin(), held.Receipt)
	}
	return reply, err
}
