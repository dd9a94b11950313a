package sqlstore

import (
	"context"
	"time"
)

// LastHostExpiry implements ports.HostExpiry.
func (s *Store) LastHostExpiry(ctx context.Context) (time.Time, error) {
	ends, err := scan(ctx, s, func(t *time.Time) []any { return []any{asTime(t)} }, `SELECT MAX(not_after) FROM agents WHERE revoked_at IS NULL`)
	if err != nil {
		return time.Time{}, err
	}
	return ends[0], nil
}
