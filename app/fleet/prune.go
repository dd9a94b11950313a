package fleet

import (
	"context"
	"iter"
	"slices"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

// PruneRequest asks to revoke and forget the agents that have been unseen for a time.
type PruneRequest struct {
	Unseen span.Span `json:"unseen"`
	DryRun bool      `json:"dry_run,omitempty"`
}

// Prune yields each agent as it was before it was pruned. It never prunes a connected agent.
func (s *Service) Prune(ctx context.Context, by audit.Origin, request PruneRequest) iter.Seq2[Agent, error] {
	return s.pruneUnseen(ctx, by, request, "")
}

// pruneUnseen keeps to the agents of a join rule, if one is named.
func (s *Service) pruneUnseen(ctx context.Context, by audit.Origin, request PruneRequest, rule lineage.JoinRule) iter.Seq2[Agent, error] {
	return func(yield func(Agent, error) bool) {
		if request.Unseen <= 0 {
			yield(Agent{}, fault.Usage.Errorf("pruning needs the time for which an agent must have been unseen").
				Code(fault.Malformed).Hint("give it as in --unseen 90d"))
			return
		}
		reached, err := s.retentionTime(ctx)
		if err != nil {
			yield(Agent{}, err)
			return
		}
		since := reached.Add(-request.Unseen.Duration())
		for batch, err := range batches(s.Store.Members(ctx, ports.AgentFilter{UnseenSince: since, JoinRule: rule})) {
			batch = slices.DeleteFunc(batch, func(entry ports.RegistryEntry) bool { return s.Bus.Connected(entry.ID) })
			if err == nil && len(batch) > 0 && !request.DryRun {
				batch, err = s.prune(ctx, batch, since, by.Did("agent.prune", s.Now(), "unseen for %s", request.Unseen))
			}
			if err != nil {
				yield(Agent{}, err)
				return
			}
			for _, entry := range batch {
				if !yield(s.describe(entry), nil) {
					return
				}
			}
		}
	}
}

// retentionTime keeps a clock that is far ahead from making every agent look long unseen.
func (s *Service) retentionTime(ctx context.Context) (time.Time, error) {
	if store, ok := s.Store.(ports.RetentionTime); ok {
		return store.RetentionTime(ctx, s.Now())
	}
	return s.Now(), nil
}

// prune prunes a batch, and returns it without the agents that were seen in the meantime.
func (s *Service) prune(ctx context.Context, batch []ports.RegistryEntry, since time.Time, event audit.Event) ([]ports.RegistryEntry, error) {
	var ids []identity.AgentID
	for _, entry := range batch {
		ids = append(ids, entry.ID)
	}
	pruned, err := s.Store.Prune(ctx, ids, since, event)
	s.announceRevoked(pruned...)
	return slices.DeleteFunc(batch, func(entry ports.RegistryEntry) bool { return !slices.Contains(pruned, entry.ID) }), err
}

func batches(entries iter.Seq2[ports.RegistryEntry, error]) iter.Seq2[[]ports.RegistryEntry, error] {
	return func(yield func([]ports.RegistryEntry, error) bool) {
		var batch []ports.RegistryEntry
		for entry, err := range entries {
			if err != nil {
				yield(nil, err)
				return
			}
			if batch = append(batch, entry); len(batch) == batchSize {
				if !yield(batch, nil) {
					return
				}
				batch = nil
			}
		}
		yield(batch, nil)
	}
}
