package fleet

import (
	"context"
	"iter"
	"slices"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

// PruneRequest asks to revoke and forget the agents that have been unseen for a time.
type PruneRequest struct {
	Unseen span.Span `json:"unseen"`
	DryRun bool      `json:"dry_run,omitempty"`
}

// Prune yields each agent as it was before it was pruned. It never takes one that is connected.
func (s *Service) Prune(ctx context.Context, by audit.Origin, pruning PruneRequest) iter.Seq2[Agent, error] {
	return func(yield func(Agent, error) bool) {
		if pruning.Unseen <= 0 {
			yield(Agent{}, fault.Usage.Errorf("pruning needs the time for which an agent must have been unseen").
				Code(fault.Malformed).Hint("give it as in --unseen 90d"))
			return
		}
		since := s.Now().Add(-pruning.Unseen.Duration())
		for batch, err := range batches(s.Store.Members(ctx, ports.AgentFilter{UnseenSince: since})) {
			batch = slices.DeleteFunc(batch, func(member ports.RegistryEntry) bool { return s.Bus.Connected(member.ID) })
			if err == nil && len(batch) > 0 && !pruning.DryRun {
				batch, err = s.prune(ctx, batch, since, by.Did("agent.prune", s.Now(), "unseen for %s", pruning.Unseen))
			}
			if err != nil {
				yield(Agent{}, err)
				return
			}
			for _, member := range batch {
				if !yield(s.describe(member), nil) {
					return
				}
			}
		}
	}
}

// prune returns those of the batch that were not seen at the last moment.
func (s *Service) prune(ctx context.Context, batch []ports.RegistryEntry, since time.Time, event audit.Event) ([]ports.RegistryEntry, error) {
	var ids []identity.AgentID
	for _, member := range batch {
		ids = append(ids, member.ID)
	}
	pruned, err := s.Store.Prune(ctx, ids, since, event)
	return slices.DeleteFunc(batch, func(member ports.RegistryEntry) bool { return !slices.Contains(pruned, member.ID) }), err
}

func batches(members iter.Seq2[ports.RegistryEntry, error]) iter.Seq2[[]ports.RegistryEntry, error] {
	return func(yield func([]ports.RegistryEntry, error) bool) {
		var batch []ports.RegistryEntry
		for member, err := range members {
			if err != nil {
				yield(nil, err)
				return
			}
			if batch = append(batch, member); len(batch) == batchSize {
				if !yield(batch, nil) {
					return
				}
				batch = nil
			}
		}
		yield(batch, nil)
	}
}
