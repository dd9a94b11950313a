package sqlstore

import (
	"context"
	"time"

	"cyphers.example/scout/domain/pki"
)

// CountWorkloadCertificates implements ports.WorkloadCensus.
func (s *Store) CountWorkloadCertificates(ctx context.Context, ca pki.Fingerprint, now time.Time) (int, time.Time, error) {
	type row struct {
		count int
		last  time.Time
	}
	rows, err := scan(ctx, s, func(r *row) []any { return []any{&r.count, asTime(&r.last)} },
		`SELECT COUNT(*), MAX(not_after) FROM workload_certificates WHERE ca = $1 AND not_after >= $2 AND revoked_at IS NULL`, ca.String(), now.UnixMilli())
	if err != nil {
		return 0, time.Time{}, err
	}
	return rows[0].count, rows[0].last, nil
}
