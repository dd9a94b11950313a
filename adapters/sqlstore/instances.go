package sqlstore

import (
	"context"
	"errors"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/ports"
)

// hasInstance also finds the agents that proved that chip with a token. It repeats each index's condition, without
// which neither database uses it for a parameter.
const hasInstance = `id IN (SELECT id FROM agents WHERE instance = $1 AND instance <> ''
	UNION ALL SELECT id FROM agents WHERE chip = 'sha256:' || $1 AND chip <> '')`

// claimInstance changes nothing. It refuses the write if an agent has the instance.
func claimInstance(instance lineage.Instance) statement {
	return do(`UPDATE changes SET counter = counter WHERE NOT EXISTS (SELECT 1 FROM agents WHERE `+hasInstance+`)`, text(instance)).
		orRefuse(ports.ErrConflict)
}

// Holders implements ports.Instances.
func (s *Store) Holders(ctx context.Context, instance lineage.Instance) ([]lineage.Agent, error) {
	return lookup(ctx, s, agentFields, `SELECT `+agentColumns+` FROM agents WHERE `+hasInstance, text(instance))
}

// NoteContact implements ports.Instances.
func (s *Store) NoteContact(ctx context.Context, id identity.AgentID, now time.Time) error {
	return s.writeAll(ctx, do(`UPDATE agents SET contact_at = $2 WHERE id = $1 AND NOT pruned`, text(id), now.UnixMilli()))
}

// Barring implements ports.Bars.
func (s *Store) Barring(ctx context.Context) ([]lineage.Agent, error) {
	return scan(ctx, s, agentFields, `SELECT `+agentColumns+` FROM agents WHERE (instance <> '' OR chip <> '') AND revoked_at IS NOT NULL ORDER BY id`)
}

// Unbar implements ports.Bars.
func (s *Store) Unbar(ctx context.Context, instance lineage.Instance, event audit.Event) error {
	unbar := do(`UPDATE agents SET instance = '', chip = '', sealed = FALSE, revision = revision + 1 WHERE `+hasInstance+` AND revoked_at IS NOT NULL`, text(instance))
	return s.writeAll(ctx, unbar.orRefuse(ports.ErrNotFound), insertEvent(event))
}

// NoteRunning implements ports.RunningTime.
func (s *Store) NoteRunning(ctx context.Context, now time.Time, gap time.Duration) error {
	return s.writeAll(ctx, do(`UPDATE changes SET running_at = $1, running_since = CASE WHEN running_at BETWEEN $2 AND $3 THEN running_since ELSE $1 END`,
		now.UnixMilli(), now.Add(-gap).UnixMilli(), now.Add(gap).UnixMilli()))
}

// RunningSince implements ports.RunningTime.
func (s *Store) RunningSince(ctx context.Context, now time.Time, gap time.Duration) (time.Time, error) {
	since, err := lookupOne(ctx, s, func(t *time.Time) []any { return []any{asTime(t)} },
		`SELECT running_since FROM changes WHERE running_at BETWEEN $1 AND $2`, now.Add(-gap).UnixMilli(), now.Add(gap).UnixMilli())
	if errors.Is(err, ports.ErrNotFound) {
		return now, nil
	}
	return since, err
}
