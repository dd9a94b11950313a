package sqlstore

import (
	"context"
	"iter"
	"maps"
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

const agentsWithHeartbeats = ` FROM agents a LEFT JOIN sightings s ON s.agent_id = a.id`

// unseen is the condition that an agent was last seen before a time.
func unseen(since string) string {
	return `(a.seen_at IS NULL OR a.seen_at < ` + since + `) AND (s.seen_at IS NULL OR s.seen_at < ` + since + `)`
}

// noContact is the same for the enrollment port, which only joined agents record.
func noContact(since string) string { return `(a.contact_at IS NULL OR a.contact_at < ` + since + `)` }

var selectEntries = `SELECT ` + of("a", agentColumns) + `, s.agent_id, s.seen_at, s.heartbeat` + agentsWithHeartbeats

func entryFields(e *ports.RegistryEntry) []any {
	return append(agentFields(&e.Agent), asText(&e.Sighting.Agent), asTime(&e.Sighting.At), asJSON(&e.Sighting.Heartbeat))
}

// Members implements ports.Registry.
func (s *Store) Members(ctx context.Context, filter ports.AgentFilter) iter.Seq2[ports.RegistryEntry, error] {
	next := func(last ports.RegistryEntry) ([]ports.RegistryEntry, error) {
		var c conditions
		c.add(`NOT a.pruned AND a.id > ?`, text(last.ID))
		c.addIf(filter.ID != "", `a.id = ?`, text(filter.ID))
		c.addIf(filter.Name != "", `a.name = ?`, text(filter.Name))
		c.addIf(filter.Segment != "", `a.segment = ?`, text(filter.Segment))
		c.addIf(!filter.CA.IsZero(), `a.ca = ?`, filter.CA.String())
		c.addIf(!filter.UnseenSince.IsZero(), unseen("?"), filter.UnseenSince.UnixMilli(), filter.UnseenSince.UnixMilli())
		c.addIf(!filter.UnseenSince.IsZero(), noContact("?"), filter.UnseenSince.UnixMilli())
		c.addIf(filter.JoinRule != "", `a.join_rule = ?`, text(filter.JoinRule))
		// Without the bound on s.agent_id, PostgreSQL may read the heartbeats from the start for every page.
		return scan(ctx, s, entryFields, selectEntries+` AND s.agent_id > $1`+c.where()+` ORDER BY a.id`+onePage, c.args...)
	}
	return func(yield func(ports.RegistryEntry, error) bool) {
		for entry, err := range pages(next) {
			if (err != nil || entry.Labels.Include(filter.Labels)) && !yield(entry, err) {
				return
			}
		}
	}
}

// MembersAmong implements ports.ListedAgents.
func (s *Store) MembersAmong(ctx context.Context, ids []identity.AgentID) ([]ports.RegistryEntry, error) {
	return scan(ctx, s, entryFields, selectEntries+` WHERE a.id IN `+listed+` AND NOT a.pruned`, list(ids, text))
}

// Certificates implements ports.Registry.
func (s *Store) Certificates(ctx context.Context, id identity.AgentID, limit int) ([]lineage.Certificate, error) {
	return scan(ctx, s, certificateFields, `SELECT `+selectedCertificate+certificatesWithAgents+` WHERE NOT a.pruned
		AND c.seq IN (SELECT seq FROM certificates WHERE agent_id = $1 ORDER BY seq DESC LIMIT $2) ORDER BY c.seq DESC`, text(id), int64(max(limit, 0)))
}

// Ended implements ports.Registry. It includes what is left of a pruned agent's certificates.
func (s *Store) Ended(ctx context.Context, serials []pki.Serial) ([]lineage.Certificate, error) {
	return scan(ctx, s, certificateFields, `SELECT `+selectedCertificate+certificatesWithAgents+`
		WHERE c.serial IN `+listed+` AND c.state NOT IN ('candidate', 'active')`, list(serials, pki.Serial.String))
}

// countsRow counts either the revoked or the unrevoked agents that have one CA and one set of flags.
type countsRow struct {
	ca                                     pki.Fingerprint
	revoked                                bool
	otherFlags                             []lineage.Flag
	all, expired, overdue, silent, flagged int
}

func (r *countsRow) fields() []any {
	return []any{asParsed(&r.ca), &r.revoked, asJSON(&r.otherFlags), &r.all, &r.expired, &r.overdue, &r.silent, &r.flagged}
}

// Census implements ports.Registry.
func (s *Store) Census(ctx context.Context, now, silentSince time.Time) (ports.AgentCounts, error) {
	rows, err := scan(ctx, s, (*countsRow).fields, `SELECT a.ca, a.revoked_at IS NOT NULL, a.flags, COUNT(*),
		COUNT(*) FILTER (WHERE a.not_after IS NULL OR a.not_after < $1), COUNT(*) FILTER (WHERE a.rotate_by < $1),
		COUNT(*) FILTER (WHERE `+unseen("$2")+`), COUNT(*) FILTER (WHERE a.clone_suspected)`+
		agentsWithHeartbeats+` WHERE NOT a.pruned GROUP BY 1, 2, 3`, now.UnixMilli(), silentSince.UnixMilli())
	if err != nil {
		return ports.AgentCounts{}, err
	}
	counts := ports.AgentCounts{ByStatus: map[lineage.Status]int{}, ByCA: map[pki.Fingerprint]int{}, ByFlag: map[lineage.Flag]int{}}
	for _, row := range rows {
		if row.revoked {
			counts.ByStatus[lineage.StatusRevoked] += row.all
			continue
		}
		counts.ByStatus[lineage.StatusActive] += row.all - row.expired
		counts.ByStatus[lineage.StatusExpired] += row.expired
		counts.ByCA[row.ca] += row.all
		counts.Overdue += row.overdue
		counts.Silent += row.silent
		counts.Flagged += row.flagged
		for _, flag := range row.otherFlags {
			counts.ByFlag[flag] += row.all
		}
	}
	maps.DeleteFunc(counts.ByStatus, func(_ lineage.Status, agents int) bool { return agents == 0 })
	return counts, nil
}
