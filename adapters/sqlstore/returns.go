package sqlstore

import (
	"context"
	"iter"

	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/ports"
)

// voidApprovals follows a restore, since the backup may hold approvals that were ended after it. Hosts ask again.
var voidApprovals = []statement{
	do(`UPDATE agents SET return_request = 'null' WHERE return_request <> 'null'`),
	do(`DELETE FROM documents WHERE name = $1`, text(ports.PCRApprovalsDocument)),
}

// Returning implements ports.ReturnRequests.
func (s *Store) Returning(ctx context.Context) iter.Seq2[lineage.Agent, error] {
	return func(yield func(lineage.Agent, error) bool) {
		for agent, err := range pages(func(last lineage.Agent) ([]lineage.Agent, error) {
			return scan(ctx, s, agentFields, `SELECT `+agentColumns+` FROM agents
				WHERE return_request <> 'null' AND revoked_at IS NULL AND id > $1 ORDER BY id`+onePage, text(last.ID))
		}) {
			if (err != nil || agent.Waiting()) && !yield(agent, err) {
				return
			}
		}
	}
}
