package issuance

import (
	"context"
	"slices"

	"cyphers.example/scout/app/workloads"
)

const revokeBatch = 2000

// revokeWithdrawn revokes what an edit with --revoke has withdrawn.
func (s *Service) revokeWithdrawn(ctx context.Context, edit workloads.Edit) error {
	if len(edit.Revoke) == 0 {
		return nil
	}
	withdrawn, err := s.Rules.Withdrawn(ctx, edit.Rules, edit.Revoke)
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(withdrawn, revokeBatch) {
		if err := s.Store.RevokeWorkloadCertificates(ctx, batch, s.Now()); err != nil {
			return err
		}
	}
	return nil
}
