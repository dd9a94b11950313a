package sqlstore

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// alwaysListed is how many of each agent's newest revoked certificates are listed, however long the list is.
const alwaysListed = 100

func revocationFields(r *pki.Revocation) []any { return []any{asParsed(&r.Serial), asTime(&r.At)} }

// Revoked implements ports.Revocations. It lists the earliest revocation first.
func (s *Store) Revoked(ctx context.Context, ca pki.Fingerprint, now time.Time) ([]pki.Revocation, error) {
	now, err := s.RetentionTime(ctx, now)
	if err != nil {
		return nil, err
	}
	large, err := s.agentsThatOverflow(ctx, ca, now)
	if err != nil {
		return nil, err
	}
	revoked, err := scan(ctx, s, revocationFields, `SELECT serial, ended_at FROM certificates WHERE state = 'revoked' AND ca = $2 AND not_after >= $3
			AND (agent_id NOT IN `+listed+` OR serial IN (SELECT serial FROM agents WHERE id IN `+listed+`))
		UNION ALL SELECT serial, revoked_at FROM hub_certificates WHERE revoked_at IS NOT NULL AND ca = $2 AND not_after >= $3
		ORDER BY 2, 1`, list(large, text), ca.String(), now.UnixMilli())
	if err != nil {
		return nil, err
	}
	marked, err := scan(ctx, s, itself[identity.AgentID], `SELECT id FROM agents WHERE revoked_below <> ''`)
	if err != nil || len(large)+len(marked) == 0 {
		return revoked, err
	}
	var rest []revokedRows
	for _, id := range large {
		rest = append(rest, revokedRows{id, lineage.Revoked, math.MaxInt64})
	}
	for _, id := range marked {
		rest = append(rest, revokedRows{id, lineage.Retired, math.MaxInt64})
	}
	revoked, err = s.fillList(ctx, revoked, rest, ca, now)
	slices.SortStableFunc(revoked, func(a, b pki.Revocation) int { return cmp.Compare(a.At.UnixMilli(), b.At.UnixMilli()) })
	return revoked, err
}

// agentsThatOverflow returns the agents with many revoked certificates, but only if the list would be too long.
func (s *Store) agentsThatOverflow(ctx context.Context, ca pki.Fingerprint, now time.Time) ([]identity.AgentID, error) {
	beyond, err := scan(ctx, s, itself[int64], `SELECT not_after FROM certificates WHERE state = 'revoked' AND ca = $1 AND not_after >= $2 LIMIT 1 OFFSET $3`,
		ca.String(), now.UnixMilli(), int64(ports.MaxRevocations))
	if err != nil || len(beyond) == 0 {
		return nil, err
	}
	return scan(ctx, s, itself[identity.AgentID], `SELECT agent_id FROM certificates GROUP BY agent_id, state
		HAVING state = 'revoked' AND COUNT(*) > $1 ORDER BY agent_id`, int64(alwaysListed))
}

// revokedRows are an agent's revoked certificates that are stored in one state, and are older than a row.
type revokedRows struct {
	agent  identity.AgentID
	stored lineage.State
	before int64
}

type revocationRow struct {
	pki.Revocation
	seq int64
}

func (r *revocationRow) fields() []any { return append(revocationFields(&r.Revocation), &r.seq) }

// fillList shares the room that is left equally between the agents, and takes the newest of each.
func (s *Store) fillList(ctx context.Context, revoked []pki.Revocation, rest []revokedRows, ca pki.Fingerprint, now time.Time) ([]pki.Revocation, error) {
	for first := true; len(rest) > 0 && (first || len(revoked) < ports.MaxRevocations); first = false {
		share := max((ports.MaxRevocations-len(revoked))/len(rest), alwaysListed)
		var unfinished []revokedRows
		for _, from := range rest {
			rows, err := scan(ctx, s, (*revocationRow).fields, `SELECT c.serial, `+endedAtColumn+`, c.seq`+certificatesWithAgents+`
				WHERE c.agent_id = $1 AND c.state = $2 AND c.seq < $3 AND c.ca = $4 AND c.not_after >= $5
				AND c.serial <> a.serial AND (c.serial < a.revoked_below OR $6) ORDER BY c.seq DESC LIMIT $7`,
				text(from.agent), text(from.stored), from.before, ca.String(), now.UnixMilli(), from.stored == lineage.Revoked, int64(share))
			if err != nil {
				return nil, err
			}
			for _, row := range rows {
				revoked, from.before = append(revoked, row.Revocation), row.seq
			}
			if len(rows) == share {
				unfinished = append(unfinished, from)
			}
		}
		rest = unfinished
	}
	return revoked, nil
}
