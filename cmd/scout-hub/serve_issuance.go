package main

import (
	"cyphers.example/scout/adapters/metrics"
	"cyphers.example/scout/app/gate"
	"cyphers.example/scout/app/issuance"
)

// openIssuance wires the workloads' certificates, tokens and notices.
func (h *hub) openIssuance() {
	h.Enrollment.Backlog = new(gate.Group)
	h.issuance = issuance.New(issuance.Config{
		Store: h.storage.store, Authority: h.Authority, Rules: h.Rules, Assignments: h.Assignments,
		Bus: h.broker, Connected: h.Fleet.ConnectedAgents, Backlog: h.Enrollment.Backlog.Len,
		Now: h.now, Earliest: h.health.Clock.Earliest,
	})
	h.Enrollment.Workloads, h.Fleet.Workloads = h.issuance, h.issuance
}

func (h *hub) declareIssuanceMetrics(r *metrics.Registry) {
	metrics.Counter(r, "scout_hub_workload_certificates_total", "Certificates issued to workloads.", h.issuance.Certificates)
	metrics.Counter(r, "scout_hub_workload_tokens_total", "Tokens issued to workloads.", h.issuance.Tokens)
	metrics.Gauge(r, "scout_hub_agents_workload_renewal_overdue", "Agents that warn that a workload's renewal is overdue.", h.issuance.Overdue)
}
