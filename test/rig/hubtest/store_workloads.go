package hubtest

import (
	"context"

	"cyphers.example/scout/domain/workload"
)

// AddWorkloadCertificate is a write.
func (s *Store) AddWorkloadCertificate(ctx context.Context, cert workload.Issued, revision int64, limit int) error {
	if err := load(&s.writeErr); err != nil {
		return err
	}
	return s.Store.AddWorkloadCertificate(ctx, cert, revision, limit)
}
