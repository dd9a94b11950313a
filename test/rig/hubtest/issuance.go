package hubtest

import (
	"cyphers.example/scout/app/gate"
	"cyphers.example/scout/app/issuance"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/workload"
)

// openIssuance sends no notice until the test sets Issuance.Bus, and calls Issuance.Run or Notify.
func (h *Hub) openIssuance() {
	h.Enrollment.Backlog = new(gate.Group)
	h.Issuance = issuance.New(issuance.Config{
		Store: h.Store, Authority: h.Authority, Rules: h.WorkloadRules, Assignments: h.Assignments,
		Bus: noBus{}, Connected: h.Fleet.ConnectedAgents, Backlog: h.Enrollment.Backlog.Len,
		Now: h.Now, Earliest: h.Now,
	})
	h.Enrollment.Workloads, h.Fleet.Workloads = h.Issuance, h.Issuance
}

func (noBus) Notify(identity.AgentID, workload.Versions) error { return nil }
