package sqlstore

import (
	"cmp"
	"context"
	"iter"
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

const (
	insertWorkloadCertificate = `INSERT INTO workload_certificates (serial, agent_id, name, content, rules_version, ca, issued_at, not_after)
		SELECT $1, id, $3, $4, $5, $6, $7, $8 FROM agents WHERE id = $2 AND revision = $9 AND revoked_at IS NULL AND NOT pruned
		AND (SELECT COUNT(*) FROM workload_certificates w
			WHERE w.agent_id = $2 AND w.name = $3 AND w.content = $4 AND w.not_after >= $7 AND w.revoked_at IS NULL) < $10`
	// On PostgreSQL the agent's row stands in for the writers' lock, since whatever revokes updates that row first.
	// The statement is its own transaction and locks one row, so it can neither deadlock nor be left open.
	lockAgentOnly = ` AND CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) = 'on' ELSE TRUE END
		FOR SHARE`

	revokeWorkloads = `UPDATE workload_certificates SET revoked_at = $2 WHERE revoked_at IS NULL AND `
)

// AddWorkloadCertificate implements ports.WorkloadCertificates.
func (s *Store) AddWorkloadCertificate(ctx context.Context, c workload.Issued, revision int64, limit int) error {
	args := []any{c.Serial.String(), text(c.Agent), text(c.Name), text(c.Content), c.Rules, c.CA.String(), c.IssuedAt.UnixMilli(), c.NotAfter.UnixMilli(), revision, int64(limit)}
	if s.files != nil { // SQLite has one writer in any case, and a batch shares one disk sync
		return s.writeAll(ctx, do(insertWorkloadCertificate, args...).orRefuse(ports.ErrConflict))
	}
	// The gate for writes also closes while the writers' lock is stuck, which does not matter here.
	added, err := pass(ctx, &s.condition.reads, func(ctx context.Context) (int64, error) {
		result, err := s.issuers.ExecContext(ctx, insertWorkloadCertificate+lockAgentOnly, args...)
		if err != nil {
			return 0, s.explain(err)
		}
		return result.RowsAffected()
	})
	if added == 0 {
		return cmp.Or(err, ports.ErrConflict)
	}
	return nil
}

// revokeWorkloadsOf must follow the statement that updates the agents' rows.
func revokeWorkloadsOf(agents []identity.AgentID, at time.Time) statement {
	return do(revokeWorkloads+`agent_id IN `+listed, list(agents, text), at.UnixMilli())
}

// revokeLostWorkloads must follow the statement that updates the agent's row.
func revokeLostWorkloads(agent identity.AgentID, lost lineage.WorkloadRevocation) statement {
	return do(revokeWorkloads+`agent_id = $3 AND (name IN `+listed+` OR rules_version > $4)`, list(lost.Names, text), lost.At.UnixMilli(), text(agent), lost.Rules)
}

// HeldWorkloadCertificates implements ports.WorkloadCertificates. Latest leaves out what a clock far ahead has issued.
func (s *Store) HeldWorkloadCertificates(ctx context.Context, agent identity.AgentID, id workload.Identity, now time.Time) (workload.Held, error) {
	return lookupOne(ctx, s, func(h *workload.Held) []any { return []any{&h.Count, asTime(&h.Latest)} },
		`SELECT COUNT(*), MAX(issued_at) FILTER (WHERE issued_at <= $5) FROM workload_certificates
		WHERE agent_id = $1 AND name = $2 AND content = $3 AND not_after >= $4 AND revoked_at IS NULL`,
		text(agent), text(id.Name), text(id.Digest()), now.UnixMilli(), now.Add(maxReorder).UnixMilli())
}

// WorkloadSerials implements ports.WorkloadCertificates.
func (s *Store) WorkloadSerials(ctx context.Context, agent identity.AgentID) ([]pki.Serial, error) {
	return lookup(ctx, s, func(serial *pki.Serial) []any { return []any{asParsed(serial)} },
		`SELECT serial FROM workload_certificates WHERE agent_id = $1 AND revoked_at IS NULL
		ORDER BY ROW_NUMBER() OVER (PARTITION BY name ORDER BY issued_at DESC, serial), issued_at DESC LIMIT $2`, text(agent), int64(8*workload.MaxIdentities))
}

// WorkloadCertificatesBefore implements ports.WorkloadCertificates.
func (s *Store) WorkloadCertificatesBefore(ctx context.Context, names []workload.Name, rules int64) iter.Seq2[ports.HeldCertificate, error] {
	into := func(c *ports.HeldCertificate) []any {
		return append(agentFields(&c.Agent), asParsed(&c.Serial), asText(&c.Name), asText(&c.Content))
	}
	return pages(func(last ports.HeldCertificate) ([]ports.HeldCertificate, error) {
		return scan(ctx, s, into, `SELECT `+of("a", agentColumns)+`, w.serial, w.name, w.content FROM workload_certificates w JOIN agents a ON a.id = w.agent_id
			WHERE w.name IN `+listed+` AND w.rules_version < $2 AND w.revoked_at IS NULL AND w.serial > $3 ORDER BY w.serial`+onePage,
			list(names, text), rules, last.Serial.String())
	})
}

// RevokeWorkloadCertificates implements ports.WorkloadCertificates.
func (s *Store) RevokeWorkloadCertificates(ctx context.Context, serials []pki.Serial, at time.Time) error {
	return s.writeAll(ctx, do(revokeWorkloads+`serial IN `+listed, list(serials, pki.Serial.String), at.UnixMilli()), countChange)
}

// RevokedWorkloadCertificates implements ports.WorkloadCertificates.
func (s *Store) RevokedWorkloadCertificates(ctx context.Context, ca pki.Fingerprint, now time.Time) ([]pki.Revocation, error) {
	reached, err := s.RetentionTime(ctx, now)
	if err != nil {
		return nil, err
	}
	return scan(ctx, s, revocationFields, `SELECT serial, revoked_at FROM workload_certificates WHERE revoked_at IS NOT NULL AND ca = $1 AND not_after >= $2
		ORDER BY ROW_NUMBER() OVER (PARTITION BY agent_id ORDER BY issued_at DESC, serial), serial LIMIT $3`,
		ca.String(), reached.UnixMilli(), int64(ports.MaxRevocations))
}

// LastWorkloadExpiry implements ports.WorkloadCertificates.
func (s *Store) LastWorkloadExpiry(ctx context.Context) (time.Time, error) {
	return lookupOne(ctx, s, func(t *time.Time) []any { return []any{asTime(t)} }, `SELECT MAX(not_after) FROM workload_certificates`)
}

// DeleteWorkloadCertificates implements ports.WorkloadCertificates. It writes nothing if none has expired.
func (s *Store) DeleteWorkloadCertificates(ctx context.Context, now time.Time) error {
	reached, err := s.RetentionTime(ctx, now)
	for err == nil {
		var expired []string
		expired, err = lookup(ctx, s, itself[string], `SELECT serial FROM workload_certificates WHERE not_after < $1 LIMIT $2`, reached.UnixMilli(), int64(forgetBatch))
		if len(expired) == 0 {
			break
		}
		err = s.writeAll(ctx, do(`DELETE FROM workload_certificates WHERE serial IN `+listed, list(expired, text)))
	}
	return err
}
