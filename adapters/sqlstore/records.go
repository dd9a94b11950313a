package sqlstore

import (
	"strings"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
)

// The columns of agents and certificates, in the order of the functions below.
const (
	agentColumns = `id, revision, return_request, name, hostname, segment, location, labels, binding, chip, serial, ca, not_before, not_after,
		rotate_by, highest_generation, floor_generation, enrolled_at, seen_at, revoked_at, clone_suspected, pruned, flags, assignment,
		sealed, pcrs, join_rule, instance, contact_at`
	certificateColumns = `serial, ca, not_before, not_after, state, issued_at, ended_at, public_key, token_digest, der`
)

// of puts a table's alias before each column.
func of(alias, columns string) string {
	return alias + "." + strings.Join(strings.Fields(columns), " "+alias+".")
}

// agentValues returns the column values of the agent's next revision.
func agentValues(a lineage.Agent) []any {
	return []any{
		text(a.ID), a.Revision + 1, jsonText(a.Return), text(a.Name), text(a.Hostname), text(a.Segment), text(a.Location),
		jsonText(a.Labels), jsonText(a.Bound), a.Chip.String(),
		a.Current.Serial.String(), a.Current.CA.String(), millisOrNull(a.Current.NotBefore), millisOrNull(a.Current.NotAfter),
		millisOrNull(a.Current.RotateAfter(1)), int64(a.Highest), int64(a.Floor),
		millisOrNull(a.EnrolledAt), millisOrNull(a.SeenAt), millisOrNull(a.RevokedAt), a.CloneSuspected, a.Pruned, jsonText(a.OtherFlags),
		jsonText(a.Assignment), a.Sealed, int64(a.PCRs), text(a.Joined.Rule), text(a.Joined.Instance), millisOrNull(a.ContactAt),
	}
}

func agentFields(a *lineage.Agent) []any {
	return []any{
		asText(&a.ID), &a.Revision, asJSON(&a.Return), &a.Name, &a.Hostname, asText(&a.Segment), &a.Location,
		asJSON(&a.Labels), asJSON(&a.Bound), asParsed(&a.Chip),
		asParsed(&a.Current.Serial), asParsed(&a.Current.CA), asTime(&a.Current.NotBefore), asTime(&a.Current.NotAfter),
		new(any), &a.Highest, &a.Floor,
		asTime(&a.EnrolledAt), asTime(&a.SeenAt), asTime(&a.RevokedAt), &a.CloneSuspected, &a.Pruned, asJSON(&a.OtherFlags),
		asJSON(&a.Assignment), &a.Sealed, &a.PCRs, asText(&a.Joined.Rule), asText(&a.Joined.Instance), asTime(&a.ContactAt),
	}
}

var insertCertificateSQL = `INSERT INTO certificates (agent_id, ` + certificateColumns + `) VALUES (` + placeholders(1, 11) + `)`

func insertCertificate(agent identity.AgentID, c lineage.Certificate) statement {
	return do(insertCertificateSQL, text(agent),
		c.Serial.String(), c.CA.String(), millisOrNull(c.NotBefore), millisOrNull(c.NotAfter),
		text(c.State), millisOrNull(c.IssuedAt), millisOrNull(c.EndedAt), c.Key.String(), text(c.Token), c.DER)
}

func certificateFields(c *lineage.Certificate) []any {
	return []any{
		asParsed(&c.Serial), asParsed(&c.CA), asTime(&c.NotBefore), asTime(&c.NotAfter),
		asText(&c.State), asTime(&c.IssuedAt), asTime(&c.EndedAt), asParsed(&c.Key), asText(&c.Token), &c.DER,
	}
}
