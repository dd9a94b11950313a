package ports

import (
	"context"

	"cyphers.example/scout/domain/lineage"
)

// AssignedAgents finds the agents whose assignments have changed.
type AssignedAgents interface {
	// Assigned lists those whose last assignment moved the change counter into a range.
	Assigned(ctx context.Context, after, through int64) ([]lineage.Agent, error)
}
