package workloads

import (
	"context"
	"time"

	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
)

// CatchUp loads the stored rules if another Hub has changed them. It is cheap enough for every request.
func (r *Rules) CatchUp(ctx context.Context) error {
	stored, err := r.config.Store.DocumentVersion(ctx, rulesDocument)
	if err != nil || stored == r.document.Version() {
		return err
	}
	// The document may be large, so of many requests only one reads it.
	r.loading.Lock()
	defer r.loading.Unlock()
	if stored == r.document.Version() {
		return nil
	}
	return r.document.Refresh(ctx)
}

// revokeLost has a reassigned record revoke the certificates of the identities that it has lost, in the same transaction.
func (r *Rules) revokeLost(record *lineage.AgentRecord, before lineage.Agent, now time.Time) {
	rules, d := r.Current(), r.Deployment()
	lost := workload.Lost(rules.For(FactsOf(before), d), rules.For(FactsOf(record.Agent), d))
	record.RevokeWorkloads(lineage.WorkloadRevocation{Names: lost, Rules: rules.Version, At: now})
}

// Withdrawn lists the unrevoked certificates of some rules, from before this version, that it would not issue again.
// A host whose identity is still the same keeps its certificate, since it may be unable to fetch another.
func (r *Rules) Withdrawn(ctx context.Context, rules workload.Rules, names []workload.Name) (withdrawn []pki.Serial, _ error) {
	d := r.Deployment()
	for cert, err := range r.config.Store.WorkloadCertificatesBefore(ctx, names, rules.Version) {
		if err != nil {
			return nil, err
		}
		if rule := rules.Find(cert.Name); rule != nil {
			if id, err := rule.For(FactsOf(cert.Agent), d); err == nil && id.Digest() == cert.Content {
				continue
			}
		}
		withdrawn = append(withdrawn, cert.Serial)
	}
	return withdrawn, nil
}
