package main

import (
	"context"
	"slices"

	"cyphers.example/scout/app/workloads"
)

// openRules wires the workload rules and the assignments.
func (h *hub) openRules(ctx context.Context) (err error) {
	o := h.options
	h.Rules, err = workloads.OpenRules(ctx, workloads.RulesConfig{
		Store: h.storage.store, TrustDomain: h.Authority.TrustDomain(), Hubs: h.Authority.Cluster, Now: h.now,
		DeploymentNames: h.Authority.DeploymentHosts(),
		OwnNames:        slices.Concat(h.Authority.Hosts(), h.adminNames, o.publicNATSURLs, []string{o.publicURL, o.publicPKIURL}),
		MakeKeys:        h.Authority.EnsureWorkloadKeys, CA: h.Authority.WorkloadChain,
	})
	if err != nil {
		return err
	}
	h.Authority.BeforeWorkloadCA(h.Rules.CheckCA)
	h.Assignments = &workloads.Assignments{Store: h.storage.store, Rules: h.Rules, Now: h.now}
	h.Assignments.OnChange(h.Fleet.NoteAssignments)
	h.Enrollment.Receipts = &workloads.Receipts{Assignments: h.Assignments, Signer: h.Authority, Refusals: h.refusals}
	return nil
}
