package sqlstore

import (
	"context"
	"slices"
	"strings"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

var (
	recordColumns = of("a", agentColumns) + ", " + selectedCertificate + ", c.seq"
	// selectRecord reads the live certificates and then the presented one. The two are separate
	// searches, so that no other retired certificate is read.
	selectRecord = `SELECT ` + recordColumns + `, 1 AS part FROM agents a
		LEFT JOIN certificates c ON c.agent_id = a.id AND c.state IN ('active', 'candidate') WHERE a.id = $1
		UNION ALL SELECT ` + recordColumns + `, 2 FROM agents a JOIN certificates c ON c.agent_id = a.id
		WHERE a.id = $1 AND NOT a.pruned AND c.serial = $2 AND c.state NOT IN ('active', 'candidate')
		ORDER BY part, seq`

	insertAgent = `INSERT INTO agents (` + agentColumns + `) VALUES (` + placeholders(1, 29) + `) ON CONFLICT DO NOTHING`
	updateAgent = `UPDATE agents SET (` + strings.TrimPrefix(agentColumns, "id, ") + `) = (` + placeholders(2, 29) + `)
		WHERE id = $1 AND revision + 1 = $2`
)

type recordRow struct {
	agent lineage.Agent
	cert  lineage.Certificate
}

func (r *recordRow) fields() []any {
	return slices.Concat(agentFields(&r.agent), certificateFields(&r.cert), []any{new(any), new(any)})
}

// Family implements ports.AgentRecords. A pruned agent has no certificates.
func (s *Store) Family(ctx context.Context, id identity.AgentID, presented pki.Serial) (lineage.AgentRecord, error) {
	rows, err := lookup(ctx, s, (*recordRow).fields, selectRecord, text(id), presented.String())
	if err != nil {
		return lineage.AgentRecord{}, err
	}
	record := lineage.AgentRecord{Agent: lineage.Agent{ID: id}}
	for _, row := range rows {
		record.Agent = row.agent
		if row.cert.State != "" {
			record.Certificates = append(record.Certificates, row.cert)
		}
	}
	return record, nil
}

// Commit implements ports.AgentRecords.
func (s *Store) Commit(ctx context.Context, change lineage.Change) error {
	id := change.Agent.ID
	var steps []statement
	if change.Spend != "" {
		// This also checks the agent's revision, so that a conflict spends no use of the token.
		steps = append(steps, do(`UPDATE tokens SET used = used + 1 WHERE digest = $1 AND used < uses AND NOT revoked
			AND COALESCE((SELECT revision FROM agents WHERE id = $2), 0) = $3`,
			text(change.Spend), text(id), change.Agent.Revision).orRefuse(ports.ErrConflict))
	}
	if change.Claim != "" {
		steps = append(steps, claimInstance(change.Claim))
	}
	storeAgent := updateAgent
	if change.Agent.Revision == 0 {
		storeAgent = insertAgent
	}
	steps = append(steps, do(storeAgent, agentValues(change.Agent)...).orRefuse(ports.ErrConflict))
	if !change.RevokeAt.IsZero() {
		steps = append(append(steps, countChange), revokeCertificates(id, revokedBelow(change), change.RevokeAt, revokeBatch)...)
		steps = append(steps, revokeWorkloadsOf([]identity.AgentID{id}, change.RevokeAt))
	}
	if change.Assigned {
		steps = append(steps, countChange, markAssigned(id))
	}
	if !change.Workloads.At.IsZero() {
		steps = append(steps, revokeLostWorkloads(id, change.Workloads))
	}
	if change.VoidRecovery {
		steps = append(steps, do(`UPDATE tokens SET revoked = TRUE WHERE recovers = $1`, text(id)))
	}
	for _, cert := range change.Moved {
		move := do(`UPDATE certificates SET state = $3, ended_at = $4 WHERE serial = $1 AND agent_id = $2`,
			cert.Serial.String(), text(id), text(cert.State), millisOrNull(cert.EndedAt))
		move.ifNoRow = fault.Internal.Errorf("the certificate %s is not the agent %s's", cert.Serial, id)
		steps = append(steps, move)
	}
	for _, cert := range change.Added {
		steps = append(steps, insertCertificate(id, cert))
	}
	return s.writeAll(ctx, append(steps, insertEvents(change.Events...)...)...)
}

// CountUnexpired implements ports.CertificateCounts. The order makes PostgreSQL use the index, even if nearly all
// rows are one agent's.
func (s *Store) CountUnexpired(ctx context.Context, id identity.AgentID, now time.Time, limit int) (int, error) {
	return lookupOne(ctx, s, itself[int], `SELECT COUNT(*) FROM (SELECT 1 FROM certificates WHERE agent_id = $1 AND not_after >= $2
		ORDER BY state LIMIT $3) unexpired`, text(id), now.UnixMilli(), int64(limit))
}
