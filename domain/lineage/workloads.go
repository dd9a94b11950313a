package lineage

import (
	"time"

	"cyphers.example/scout/domain/workload"
)

// WorkloadRevocation picks some of the certificates of an agent's workloads.
type WorkloadRevocation struct {
	Names []workload.Name
	// Rules is the version that Names come from. A certificate from later rules was not judged, and is revoked too.
	Rules int64
	At    time.Time
}

// RevokeWorkloads adds a revocation to a change of the assignments.
func (r *AgentRecord) RevokeWorkloads(revocation WorkloadRevocation) { r.change.Workloads = revocation }
