package sqlstore

import (
	"context"
	"slices"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
)

// pruneRows is the most certificates of one agent that Prune rewrites. Those of a larger agent are only revoked,
// and are deleted as they expire.
const pruneRows = 100

// Prune implements ports.Registry. It uses one transaction, so callers pass a few hundred ids at a time.
func (s *Store) Prune(ctx context.Context, ids []identity.AgentID, unseenSince time.Time, event audit.Event) ([]identity.AgentID, error) {
	var pruned []identity.AgentID
	asked := list(ids, text)
	reached, err := s.RetentionTime(ctx, event.At)
	if err != nil {
		return nil, err
	}
	err = s.write(ctx, func(tx *transaction) error {
		rows, err := tx.query(`SELECT a.id`+agentsWithHeartbeats+`
			WHERE a.id IN `+listed+` AND NOT a.pruned AND `+unseen("$2")+` AND `+noContact("$2")+` ORDER BY a.id`, asked, unseenSince.UnixMilli())
		if err != nil {
			return err
		}
		if pruned, err = collect(tx.database, itself[identity.AgentID], rows); len(pruned) == 0 || err != nil {
			return err
		}
		rows, err = tx.query(`SELECT a.id FROM agents a WHERE a.id IN `+listed+`
			AND (SELECT state FROM certificates WHERE agent_id = a.id ORDER BY state LIMIT 1 OFFSET $2) IS NOT NULL`, list(pruned, text), int64(pruneRows))
		if err != nil {
			return err
		}
		large, err := collect(tx.database, itself[identity.AgentID], rows)
		if err != nil {
			return err
		}
		return tx.execAll(forget(pruned, large, reached, event)...)
	})
	if err != nil {
		return nil, err
	}
	return pruned, nil
}

func forget(ids, large []identity.AgentID, expiredBefore time.Time, event audit.Event) []statement {
	small := list(slices.DeleteFunc(slices.Clone(ids), func(id identity.AgentID) bool { return slices.Contains(large, id) }), text)
	agents, now := list(ids, text), event.At.UnixMilli()
	statements := []statement{
		do(`UPDATE agents SET pruned = TRUE, revision = revision + 1, revoked_at = COALESCE(revoked_at, $2), return_request = 'null',
			name = '', hostname = '', segment = '', location = '', labels = 'null', binding = '{}', sealed = FALSE, pcrs = 0,
			serial = '', ca = '', not_before = NULL, not_after = NULL, rotate_by = NULL, highest_generation = 0, floor_generation = 0,
			enrolled_at = NULL, seen_at = NULL, clone_suspected = FALSE, flags = 'null', assignment = '{}', assigned_change = NULL,
			contact_at = NULL, instance = CASE WHEN revoked_at IS NULL THEN '' ELSE instance END,
			chip = CASE WHEN revoked_at IS NULL THEN '' ELSE chip END
			WHERE id IN `+listed, agents, now),
		do(`DELETE FROM certificates WHERE agent_id IN `+listed+` AND not_after < $2`, small, expiredBefore.UnixMilli()),
		do(`UPDATE certificates SET state = 'revoked', ended_at = CASE WHEN state = 'revoked' THEN ended_at ELSE $2 END,
			public_key = '', token_digest = '', der = NULL WHERE agent_id IN `+listed, small, now),
		do(`UPDATE tokens SET revoked = TRUE WHERE recovers IN `+listed, agents),
		do(`DELETE FROM sightings WHERE agent_id IN `+listed, agents),
		do(`DELETE FROM reports WHERE agent_id IN `+listed, agents),
		revokeWorkloadsOf(ids, event.At),
		countChange,
	}
	for _, id := range large {
		statements = append(statements, revokeCertificates(id, afterAllSerials, event.At, revokeBatch/len(large))...)
	}
	for _, id := range ids {
		statements = append(statements, insertEvent(event.About(id)))
	}
	return statements
}
