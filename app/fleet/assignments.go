package fleet

import (
	"context"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
)

// ResolveToAssign is Resolve, but never takes an id for a reported name. A host could otherwise name itself as
// an agent that is pruned, or not yet back after a restore, and get what a script assigns to that one.
func (s *Service) ResolveToAssign(ctx context.Context, idOrName string) (identity.AgentID, error) {
	entry, err := s.Resolve(ctx, idOrName)
	if err == nil && identity.LooksLikeAgentID(idOrName) && string(entry.ID) != idOrName && entry.Bound.Name != idOrName {
		return "", fault.Usage.Errorf("no agent has the id %s, but the agent %s reports it as its name", idOrName, entry.ID).
			Code(fault.NotFound).Hint("if you mean that agent, give its id")
	}
	return entry.ID, err
}

// Describe returns the agent with an id or a name.
func (s *Service) Describe(ctx context.Context, idOrName string) (Agent, error) {
	entry, err := s.Resolve(ctx, idOrName)
	if err != nil {
		return Agent{}, err
	}
	return s.describe(entry), nil
}
