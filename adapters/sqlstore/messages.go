package sqlstore

import (
	"context"
	"maps"
	"slices"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/ports"
)

const (
	// heartbeatBatch limits how long Sight keeps other writers waiting.
	heartbeatBatch = 1000
	// A heartbeat does not replace a stored one that is newer by up to maxReorder, which another Hub wrote first.
	// A stored one that is further ahead came from a wrong clock, and is replaced.
	maxReorder = 5 * time.Minute
)

// Sight implements ports.HostMessages.
func (s *Store) Sight(ctx context.Context, heartbeats []ports.LastHeartbeat) error {
	latest := make(map[string]ports.LastHeartbeat, len(heartbeats))
	for _, beat := range heartbeats {
		if id := text(beat.Agent); !beat.At.Before(latest[id].At) {
			latest[id] = beat
		}
	}
	// Sorted ids make each transaction touch few pages of the index.
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(latest)), heartbeatBatch) {
		rows := make([][3]any, len(ids))
		for i, id := range ids {
			rows[i] = [3]any{id, latest[id].At.UnixMilli(), jsonText(latest[id].Heartbeat)}
		}
		err := s.writeAll(ctx, do(`INSERT INTO sightings (agent_id, seen_at, heartbeat)
			SELECT value ->> 0, CAST(value ->> 1 AS BIGINT), value ->> 2 FROM json_each($1) AS received
			WHERE EXISTS (SELECT 1 FROM agents WHERE agents.id = received.value ->> 0 AND NOT pruned AND revoked_at IS NULL)
			ON CONFLICT (agent_id) DO UPDATE SET seen_at = excluded.seen_at, heartbeat = excluded.heartbeat
			WHERE sightings.seen_at - excluded.seen_at NOT BETWEEN 1 AND $2`, jsonText(rows), maxReorder.Milliseconds()))
		if err != nil {
			return err
		}
	}
	return nil
}

// PutReport implements ports.HostMessages.
func (s *Store) PutReport(ctx context.Context, agent identity.AgentID, report ports.Report) error {
	id, kind, body := text(agent), text(report.Kind), blob(report.Body)
	return s.write(ctx, func(tx *transaction) error {
		others, err := tx.number(`SELECT COUNT(*) FROM reports WHERE agent_id = $1 AND kind <> $2`, id, kind)
		if err != nil {
			return err
		}
		if others >= ports.MaxReportKinds {
			return refusal{fault.Usage.Errorf("this agent has %d kinds of report, which is the limit", ports.MaxReportKinds).
				Code(fault.TooLarge).Hint("send it under one of the kinds that it already has")}
		}
		return tx.exec(`INSERT INTO reports (agent_id, kind, received_at, body)
			SELECT id, $2, $3, $4 FROM agents WHERE id = $1 AND NOT pruned AND revoked_at IS NULL
			ON CONFLICT (agent_id, kind) DO UPDATE SET received_at = excluded.received_at, body = excluded.body`,
			id, kind, report.At.UnixMilli(), body)
	})
}

// Reports implements ports.HostMessages.
func (s *Store) Reports(ctx context.Context, agent identity.AgentID) ([]ports.Report, error) {
	return scan(ctx, s, func(r *ports.Report) []any { return []any{asText(&r.Kind), asTime(&r.At), (*[]byte)(&r.Body)} },
		`SELECT kind, received_at, body FROM reports WHERE agent_id = $1 ORDER BY kind`, text(agent))
}

// RevokedAmong implements ports.RevokedAgents.
func (s *Store) RevokedAmong(ctx context.Context, ids []identity.AgentID) ([]identity.AgentID, error) {
	return scan(ctx, s, itself[identity.AgentID], `SELECT id FROM agents WHERE id IN `+listed+` AND (pruned OR revoked_at IS NOT NULL)`, list(ids, text))
}
