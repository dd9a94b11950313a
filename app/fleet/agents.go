package fleet

import (
	"context"
	"iter"
	"strings"
	"time"
	"unicode/utf8"

	"cyphers.example/scout/app/records"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// maxListedIDs is how many ids the error about an ambiguous name lists.
const maxListedIDs = 20

// cutTimeout is how long Revoke waits for the other Hubs to cut the agent.
const cutTimeout = 2 * time.Second

func (s *Service) entries(ctx context.Context, filter Filter) iter.Seq2[ports.RegistryEntry, error] {
	if err := filter.Check(); err != nil {
		return func(yield func(ports.RegistryEntry, error) bool) { yield(ports.RegistryEntry{}, err) }
	}
	return s.Store.Members(ctx, ports.AgentFilter{Segment: filter.Segment, Labels: filter.Labels})
}

// List yields the agents that match, by id. Index.List has the other orders.
func (s *Service) List(ctx context.Context, filter Filter) iter.Seq2[Agent, error] {
	return func(yield func(Agent, error) bool) {
		matches := filter.matcher(s.Now())
		for entry, err := range s.entries(ctx, filter) {
			if err != nil {
				yield(Agent{}, err)
				return
			}
			if agent := s.describe(entry); matches(new(rowOf(agent))) && !yield(agent, nil) {
				return
			}
		}
	}
}

// Resolve finds the agent with an id or, failing that, the only one with a name. Ids come first because a host
// chooses its own name, and could use another agent's id as its name.
func (s *Service) Resolve(ctx context.Context, idOrName string) (ports.RegistryEntry, error) {
	var filters []ports.AgentFilter
	if id, err := identity.ParseAgentID(strings.TrimSpace(idOrName)); err == nil {
		filters = append(filters, ports.AgentFilter{ID: id})
	}
	if idOrName != "" && (identity.Profile{Name: idOrName}).Check() == nil {
		filters = append(filters, ports.AgentFilter{Name: idOrName})
	}
	for _, filter := range filters {
		switch found, err := first(s.Store.Members(ctx, filter), maxListedIDs+1); {
		case err != nil:
			return ports.RegistryEntry{}, err
		case len(found) == 1:
			return found[0], nil
		case len(found) > 1:
			return ports.RegistryEntry{}, ambiguous(found, s.Now())
		}
	}
	return ports.RegistryEntry{}, fault.Usage.Errorf("no agent has the id or name %.80q", idOrName).Code(fault.NotFound).
		Hint("`scout-hub agent list` shows them")
}

func first[T any](all iter.Seq2[T, error], limit int) ([]T, error) {
	items := []T{}
	for item, err := range all {
		if err != nil {
			return nil, err
		}
		if items = append(items, item); len(items) == limit {
			break
		}
	}
	return items, nil
}

func ambiguous(matches []ports.RegistryEntry, now time.Time) error {
	var ids []string
	for _, entry := range matches[:min(len(matches), maxListedIDs)] {
		ids = append(ids, string(entry.ID)+" ("+string(entry.Status(now))+")")
	}
	if len(matches) > maxListedIDs {
		ids = append(ids, "and more")
	}
	return fault.Usage.Errorf("several agents are named %.80q: %s", matches[0].Name, strings.Join(ids, ", ")).
		Code(fault.Conflict).Hint("give one of the ids")
}

// Revoke revokes an agent and all its certificates, and returns the updated agent. It waits a moment for the
// agent's connections to end, so Connected is true only if some Hub has yet to learn of it.
func (s *Service) Revoke(ctx context.Context, by audit.Origin, idOrName string) (Agent, error) {
	return s.RevokeFor(ctx, by, idOrName, "")
}

// RevokeFor is Revoke with a reason, which the audit log keeps.
func (s *Service) RevokeFor(ctx context.Context, by audit.Origin, idOrName, reason string) (Agent, error) {
	if utf8.RuneCountInString(reason) > maxSentence {
		return Agent{}, fault.Usage.Errorf("the reason has more than %d characters", maxSentence).Code(fault.Malformed).Hint("shorten it")
	}
	revoked, err := s.change(ctx, idOrName, func(record *lineage.AgentRecord) { record.RevokeFor(strings.TrimSpace(reason), by, s.Now()) })
	if err != nil {
		return revoked, err
	}
	s.announceRevoked(revoked.ID)
	for end := time.Now().Add(cutTimeout); s.Bus.Connected(revoked.ID) && time.Now().Before(end); {
		time.Sleep(cutTimeout / 100)
	}
	revoked.Connected = s.Bus.Connected(revoked.ID)
	return revoked, nil
}

// Unflag clears an agent's flags, and returns the updated agent.
func (s *Service) Unflag(ctx context.Context, by audit.Origin, idOrName string) (Agent, error) {
	return s.change(ctx, idOrName, func(record *lineage.AgentRecord) { record.Unflag(by, s.Now()) })
}

func (s *Service) change(ctx context.Context, idOrName string, edit func(*lineage.AgentRecord)) (Agent, error) {
	entry, err := s.Resolve(ctx, idOrName)
	if err != nil {
		return Agent{}, err
	}
	err = records.Decide(ctx, s.Store, entry.ID, pki.Serial{}, func(record *lineage.AgentRecord) error {
		edit(record)
		entry.Agent = record.Agent
		return nil
	})
	if err != nil {
		return Agent{}, err
	}
	return s.describe(entry), nil
}
