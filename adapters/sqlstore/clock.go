package sqlstore

import (
	"context"
	"time"
)

// Now implements ports.DatabaseClock.
func (s *Store) Now(ctx context.Context) (time.Time, error) {
	return lookupOne(ctx, s, func(t *time.Time) []any { return []any{asTime(t)} }, `SELECT CAST(unixepoch('subsec') * 1000 AS BIGINT)`)
}
