package issuance

import (
	"context"
	"slices"

	"cyphers.example/scout/app/workloads"
	"cyphers.example/scout/domain/pki"
)

const revokeBatch = 2000

// revokeWithdrawn revokes what an edit with --revoke has withdrawn. A host that the edit left with the same identity
// keeps its certificate, since it may be unable to fetch another.
func (s *Service) revokeWithdrawn(ctx context.Context, edit workloads.Edit) error {
	if len(edit.Revoke) == 0 {
		return nil
	}
	var withdrawn []pki.Serial
	deployment := s.Rules.Deployment()
	for cert, err := range s.Store.WorkloadCertificatesBefore(ctx, edit.Revoke, edit.Rules.Version) {
		if err != nil {
			return err
		}
		if rule := edit.Rules.Find(cert.Name); rule != nil {
			if id, err := rule.For(workloads.FactsOf(cert.Agent), deployment); err == nil && id.Digest() == cert.Content {
				continue
			}
		}
		withdrawn = append(withdrawn, cert.Serial)
	}
	for batch := range slices.Chunk(withdrawn, revokeBatch) {
		if err := s.Store.RevokeWorkloadCertificates(ctx, batch, s.Now()); err != nil {
			return err
		}
	}
	return nil
}
