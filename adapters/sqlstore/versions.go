package sqlstore

import (
	"context"

	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

// DocumentVersion reads a document's version without its body. It is 0 for one that was never written.
func (s *Store) DocumentVersion(ctx context.Context, name ports.DocumentName) (int64, error) {
	return lookupOne(ctx, s, itself[int64], `SELECT COALESCE(MAX(version), 0) FROM documents WHERE name = $1`, text(name))
}

// CountWarned counts the unrevoked agents whose last heartbeat has a warning.
func (s *Store) CountWarned(ctx context.Context, code message.WarningCode) (int, error) {
	// JSON escapes the quotes in any text, so only a warning's own code can match.
	counts, err := scan(ctx, s, itself[int], `SELECT COUNT(*) FROM sightings s JOIN agents a ON a.id = s.agent_id
		WHERE a.revoked_at IS NULL AND s.heartbeat LIKE $1`, `%"code":"`+text(code)+`"%`)
	if err != nil {
		return 0, err
	}
	return counts[0], nil
}
