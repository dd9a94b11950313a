package hubtest

import (
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/app/workloads"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
)

func (h *Hub) openRules() (err error) {
	h.WorkloadRules, err = workloads.OpenRules(h.t.Context(), workloads.RulesConfig{
		Store: h.Store, TrustDomain: h.TrustDomain(), DeploymentNames: h.DeploymentHosts(), Hubs: h.Cluster, Now: h.Now,
		MakeKeys: h.EnsureWorkloadKeys, CA: h.WorkloadChain,
	})
	h.Assignments = &workloads.Assignments{Store: h.Store, Rules: h.WorkloadRules, Now: h.Now}
	if err == nil {
		h.BeforeWorkloadCA(h.WorkloadRules.CheckCA)
		h.openIssuance()
	}
	h.Enrollment.Receipts = &workloads.Receipts{Assignments: h.Assignments, Signer: h.Authority, Refusals: h.Enrollment.Refusals}
	return err
}

// AddWorkload adds or replaces a rule.
func (h *Hub) AddWorkload(rule workload.Rule) {
	h.t.Helper()
	_, err := h.WorkloadRules.Add(h.t.Context(), setup.Operator, workloads.AddRequest{Rule: rule, Replace: true})
	rig.OK(h.t, err)
}

// SetAgent is `scout-hub agent set`, and tells this Hub's listeners at once.
func (h *Hub) SetAgent(id identity.AgentID, edit lineage.Edit) {
	h.t.Helper()
	rig.OK(h.t, h.Assignments.Set(h.t.Context(), setup.Operator, id, edit))
	rig.OK(h.t, h.Assignments.Refresh(h.t.Context()))
}
