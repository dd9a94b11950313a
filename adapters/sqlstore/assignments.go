package sqlstore

import (
	"context"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
)

func markAssigned(id identity.AgentID) statement {
	return do(`UPDATE agents SET assigned_change = (SELECT counter FROM changes) WHERE id = $1`, text(id))
}

// Assigned implements ports.AssignedAgents.
func (s *Store) Assigned(ctx context.Context, after, through int64) ([]lineage.Agent, error) {
	return lookup(ctx, s, agentFields, `SELECT `+agentColumns+` FROM agents
		WHERE assigned_change > $1 AND assigned_change <= $2 AND NOT pruned ORDER BY assigned_change`, after, through)
}
