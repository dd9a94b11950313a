package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

var (
	familyColumns = of("a", agentColumns) + ", " + of("c", certificateColumns) + ", c.seq"
	// No retired certificate but the presented one is read: the live states sort together in
	// the agent's index, and || '' keeps a search by serial off that index.
	selectFamily = `SELECT ` + familyColumns + ` FROM agents a
		LEFT JOIN certificates c ON c.agent_id = a.id AND c.state BETWEEN 'active' AND 'candidate' WHERE a.id = $1
		UNION ALL SELECT ` + familyColumns + ` FROM agents a JOIN certificates c ON c.serial = $2
		WHERE a.id = $1 AND NOT a.pruned AND c.agent_id || '' = a.id AND c.state NOT BETWEEN 'active' AND 'candidate'`

	insertAgent = `INSERT INTO agents (` + agentColumns + `) VALUES (` + placeholders(1, 21) + `) ON CONFLICT DO NOTHING`
	updateAgent = `UPDATE agents SET (` + strings.TrimPrefix(agentColumns, "id, ") + `) = (` + placeholders(2, 21) + `)
		WHERE id = $1 AND revision + 1 = $2`
)

type familyRow struct {
	agent lineage.Agent
	cert  lineage.Certificate
	seq   int64
}

func (r *familyRow) fields() []any {
	return slices.Concat(agentFields(&r.agent), certificateFields(&r.cert), []any{asInt(&r.seq)})
}

// rank puts the live certificates first, from the oldest.
func (r *familyRow) rank() int64 {
	if r.cert.Live() {
		return r.seq
	}
	return math.MaxInt64
}

// Family implements ports.AgentRecords. A pruned agent has no certificates.
func (s *Store) Family(ctx context.Context, id identity.AgentID, presented pki.Serial) (lineage.AgentRecord, error) {
	rows, err := lookup(ctx, s, (*familyRow).fields, selectFamily, text(id), presented.String())
	if err != nil {
		return lineage.AgentRecord{}, err
	}
	slices.SortFunc(rows, func(a, b familyRow) int { return cmp.Compare(a.rank(), b.rank()) })
	family := lineage.AgentRecord{Agent: lineage.Agent{ID: id}}
	for _, row := range rows {
		family.Agent = row.agent
		if row.seq != 0 {
			family.Certificates = append(family.Certificates, row.cert)
		}
	}
	return family, nil
}

// Commit implements ports.AgentRecords.
func (s *Store) Commit(ctx context.Context, change lineage.Change) error {
	id := change.Agent.ID
	agent := do(updateAgent, agentValues(change.Agent)...)
	if change.Agent.Revision == 0 {
		agent.query = insertAgent
	}
	var revocations, moves, additions []statement
	if !change.RevokeAt.IsZero() {
		revocations = append(revocations, countChange,
			do(`UPDATE certificates SET state = 'revoked', ended_at = $2 WHERE agent_id = $1 AND state <> 'revoked'`, text(id), change.RevokeAt.UnixMilli()))
	}
	if change.VoidRecovery {
		revocations = append(revocations, do(`UPDATE tokens SET revoked = TRUE WHERE recovers = $1`, text(id)))
	}
	for _, cert := range change.Moved {
		moves = append(moves, do(`UPDATE certificates SET state = $3, ended_at = $4 WHERE serial = $1 AND agent_id || '' = $2`,
			cert.Serial.String(), text(id), text(cert.State), millisOrNull(cert.EndedAt)))
	}
	for _, cert := range change.Added {
		additions = append(additions, insertCertificate(id, cert))
	}
	additions = append(additions, insertEvents(change.Events...)...)

	return s.write(ctx, func(tx *session) error {
		if err := tx.spendAndStore(change.Spend, agent); err != nil {
			return err
		}
		if err := tx.execAll(revocations...); err != nil {
			return err
		}
		if err := tx.move(moves); err != nil {
			return err
		}
		return tx.execAll(additions...)
	})
}

// spendAndStore does both or neither.
func (s *session) spendAndStore(token lineage.Digest, agent statement) error {
	if token == "" {
		return s.execOrRefuse(ports.ErrConflict, agent)
	}
	spend := do(`UPDATE tokens SET used = used + 1 WHERE digest = $1 AND used < uses AND NOT revoked`, text(token))
	if err := s.execOrRefuse(ports.ErrConflict, spend); err != nil {
		return err
	}
	err := s.execOrRefuse(ports.ErrConflict, agent)
	if _, refused := errors.AsType[refusal](err); refused {
		// Giving the use back is rare, while a savepoint would cost every enrollment.
		return cmp.Or(s.exec(`UPDATE tokens SET used = used - 1 WHERE digest = $1`, text(token)), err)
	}
	return err
}

func (s *session) move(moves []statement) error {
	for _, move := range moves {
		changed, err := s.affect(move.query, move.args...)
		if err != nil {
			return err
		}
		if changed == 0 {
			return fault.Internal.Errorf("the certificate %s is not the agent %s's", move.args[0], move.args[1])
		}
	}
	return nil
}
