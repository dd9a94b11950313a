package fleet

import (
	"context"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/span"
)

// Forget prunes the agents of a join rule that have been unseen for a time.
func (s *Service) Forget(ctx context.Context, rule lineage.JoinRule, unseen span.Span) error {
	for _, err := range s.pruneUnseen(ctx, audit.Origin{Actor: audit.Hub}, PruneRequest{Unseen: unseen}, rule) {
		if err != nil {
			return err
		}
	}
	return nil
}

// Connected reports whether an agent is connected to any Hub.
func (s *Service) Connected(agent lineage.Agent) bool { return s.Bus.Connected(agent.ID) }
