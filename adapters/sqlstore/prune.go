package sqlstore

import (
	"context"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
)

// Prune implements ports.Registry. It uses one transaction, so callers pass a few hundred ids at a time.
func (s *Store) Prune(ctx context.Context, ids []identity.AgentID, unseenSince time.Time, event audit.Event) ([]identity.AgentID, error) {
	var pruned []identity.AgentID
	asked := list(ids, text)
	err := s.write(ctx, func(tx *transaction) error {
		rows, err := tx.query(`SELECT a.id`+agentsWithHeartbeats+`
			WHERE a.id IN `+listed+` AND NOT a.pruned AND `+unseen("$2")+` ORDER BY a.id`, asked, unseenSince.UnixMilli())
		if err != nil {
			return err
		}
		if pruned, err = collect(tx.database, itself[identity.AgentID], rows); len(pruned) == 0 || err != nil {
			return err
		}
		return tx.execAll(forget(pruned, event)...)
	})
	if err != nil {
		return nil, err
	}
	return pruned, nil
}

func forget(ids []identity.AgentID, event audit.Event) []statement {
	agents, now := list(ids, text), event.At.UnixMilli()
	statements := []statement{
		do(`UPDATE agents SET pruned = TRUE, revision = revision + 1, revoked_at = COALESCE(revoked_at, $2),
			name = '', hostname = '', segment = '', location = '', labels = 'null', binding = '{}', chip = '',
			serial = '', ca = '', not_before = NULL, not_after = NULL, rotate_by = NULL, highest_generation = 0, floor_generation = 0,
			enrolled_at = NULL, seen_at = NULL, clone_suspected = FALSE, flags = 'null' WHERE id IN `+listed, agents, now),
		do(`DELETE FROM certificates WHERE agent_id IN `+listed+` AND not_after < $2`, agents, now),
		do(`UPDATE certificates SET state = 'revoked', ended_at = CASE WHEN state = 'revoked' THEN ended_at ELSE $2 END,
			public_key = '', token_digest = '', der = NULL WHERE agent_id IN `+listed, agents, now),
		do(`UPDATE tokens SET revoked = TRUE WHERE recovers IN `+listed, agents),
		do(`DELETE FROM sightings WHERE agent_id IN `+listed, agents),
		do(`DELETE FROM reports WHERE agent_id IN `+listed, agents),
		countChange,
	}
	for _, id := range ids {
		statements = append(statements, insertEvent(event.About(id)))
	}
	return statements
}
