package main

import (
	"context"

	"cyphers.example/scout/adapters/metrics"
	"cyphers.example/scout/app/joining"
)

// openJoining wires the join rules.
func (h *hub) openJoining(ctx context.Context) (err error) {
	h.Joining, err = joining.Open(ctx, joining.Config{Store: h.storage.store, Verifier: &h.oidc, Hubs: h.Authority.Cluster, Fleet: h.Fleet, Now: h.now})
	h.Enrollment.Joining = h.Joining
	return err
}

func (h *hub) declareJoinMetrics(r *metrics.Registry) {
	metrics.Counter(r, "scout_hub_joins_total", "Joins and rejoins answered.", h.Enrollment.Joins)
	metrics.Counter(r, "scout_hub_issuer_failures_total", "Fetches of an OIDC issuer's keys that failed.", h.oidc.FetchFailures)
}
