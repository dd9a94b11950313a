package sqlstore

import (
	"strings"
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
)

// A revocation rewrites the live certificates and at most revokeBatch retired ones, so that it holds no writer up.
// If more are left, the agent's row says which of them count as revoked.
const (
	revokeBatch = 2000
	// afterAllSerials sorts after any serial.
	afterAllSerials = "z"

	// These are the state and the end of the certificate c, whose agent is a.
	revokedByAgent = `c.state = 'retired' AND c.serial < a.revoked_below`
	stateColumn    = `CASE WHEN ` + revokedByAgent + ` THEN 'revoked' ELSE c.state END`
	endedAtColumn  = `CASE WHEN ` + revokedByAgent + ` THEN a.revoked_below_at ELSE c.ended_at END`

	certificatesWithAgents = ` FROM certificates c JOIN agents a ON a.id = c.agent_id`
)

// selectedCertificate is certificateColumns for reading.
var selectedCertificate = strings.NewReplacer("c.state", stateColumn, "c.ended_at", endedAtColumn).Replace(of("c", certificateColumns))

// revokeCertificates revokes all that an agent has stored. Each of their serials sorts before below.
func revokeCertificates(id identity.AgentID, below string, at time.Time, limit int) []statement {
	const revoke = `UPDATE certificates SET state = 'revoked', ended_at = $2 WHERE `
	return []statement{
		do(revoke+`agent_id = $1 AND state IN ('active', 'candidate')`, text(id), at.UnixMilli()),
		do(revoke+`seq IN (SELECT seq FROM certificates WHERE agent_id = $1 AND state = 'retired' LIMIT $3)`, text(id), at.UnixMilli(), int64(limit)),
		do(`UPDATE agents SET revoked_below = $3, revoked_below_at = $2
			WHERE id = $1 AND EXISTS (SELECT 1 FROM certificates WHERE agent_id = $1 AND state = 'retired')`, text(id), at.UnixMilli(), below),
	}
}

// revokedBelow sorts after the serials that a change revokes, and before those of any later certificate. Serials
// sort by generation, and a recovery's is above all that came before it.
func revokedBelow(change lineage.Change) string {
	if len(change.Added) == 0 {
		return afterAllSerials
	}
	const markerAndGeneration = 14 // hex digits
	serial := change.Added[0].Serial.String()
	return serial[:min(len(serial), markerAndGeneration)]
}
