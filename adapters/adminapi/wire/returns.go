package wire

import (
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
)

// The routes for hosts that come back by their TPM.
var (
	ListRequests     = Stream[None, enrollment.WaitingAgent](get("/v1/agents/requests", auth.ReadFleet))
	ApproveAgent     = Call[AgentApproval, fleet.Agent](post("/v1/agents/approve", auth.Administer))
	ListPCRApprovals = Call[None, PCRApprovals](get("/v1/pcr-approvals", auth.ReadFleet))
	ApprovePCRs      = Call[enrollment.PCRApprovalRequest, PCRApprovals](post("/v1/pcr-approvals", auth.Administer))
)

// AgentApproval picks an agent by its id or its name. Key, if set, must be the one that it asks for.
type AgentApproval struct {
	Agent string          `json:"agent"`
	Key   pki.Fingerprint `json:"key,omitzero"`
}

// PCRApprovals are those in force.
type PCRApprovals struct {
	Approvals lineage.PCRApprovals `json:"approvals"`
}
