package fleet

import "context"

// Describe returns the agent with an id or a name.
func (s *Service) Describe(ctx context.Context, idOrName string) (Agent, error) {
	entry, err := s.Resolve(ctx, idOrName)
	if err != nil {
		return Agent{}, err
	}
	return s.describe(entry), nil
}
