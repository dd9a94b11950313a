package wire

import (
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/app/workloads"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/workload"
)

// The routes for workload rules, and for the facts that they match.
var (
	ListWorkloads  = Call[None, workload.Rules](get("/v1/workloads", auth.ReadFleet))
	ShowWorkload   = Call[WorkloadName, workloads.Details](get("/v1/workloads/show", auth.ReadFleet))
	AddWorkload    = Call[workloads.AddRequest, workloads.Outcome](post("/v1/workloads", auth.Administer))
	RemoveWorkload = Call[workloads.RemoveRequest, workloads.Outcome](post("/v1/workloads/remove", auth.Administer))
	ApplyWorkloads = Call[workloads.ApplyRequest, workloads.Outcome](post("/v1/workloads/apply", auth.Administer))
	SetAgent       = Call[AgentEdit, fleet.Agent](post("/v1/agents/set", auth.Administer))

	ListAgentWorkloads = Call[AgentName, []workloads.Holder](get("/v1/agents/workloads", auth.ReadFleet))
)

// MaxApply is the largest body of ApplyWorkloads, AllowChips and DisallowChips, in bytes.
const MaxApply = 32 << 20

// WorkloadName picks a workload rule.
type WorkloadName struct {
	Name workload.Name `json:"name"`
	// Limit, unless 0, is how many hosts each list of the reply may have.
	Limit int `json:"limit,omitempty"`
}

// AgentEdit changes an agent, given by id or name.
type AgentEdit struct {
	Agent string `json:"agent"`
	lineage.Edit
}
