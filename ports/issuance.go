package ports

import (
	"context"
	"iter"
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
)

// WorkloadCertificates records the workloads' certificates. Revoking, recovering or pruning an agent revokes its
// certificates in the same transaction.
type WorkloadCertificates interface {
	// AddWorkloadCertificate fails with ErrConflict unless the agent is unrevoked and at this revision. So a change
	// of the agent either finds the certificate or prevents it. It waits for no write about another agent.
	// It also fails so if the agent already holds limit certificates for the identity.
	AddWorkloadCertificate(ctx context.Context, cert workload.Issued, revision int64, limit int) error
	// HeldWorkloadCertificates counts an agent's certificates for one identity.
	HeldWorkloadCertificates(ctx context.Context, agent identity.AgentID, id workload.Identity, now time.Time) (workload.Held, error)
	// WorkloadSerials lists an agent's unrevoked certificates. Past a few hundred, it lists the newest of each rule.
	WorkloadSerials(ctx context.Context, agent identity.AgentID) ([]pki.Serial, error)
	// WorkloadCertificatesBefore lists the unrevoked certificates of some rules, from before a version of the rules.
	WorkloadCertificatesBefore(ctx context.Context, names []workload.Name, rules int64) iter.Seq2[HeldCertificate, error]
	RevokeWorkloadCertificates(ctx context.Context, serials []pki.Serial, at time.Time) error
	// RevokedWorkloadCertificates lists a CA's revoked certificates that have not expired by the retention clock.
	// Past MaxRevocations, it lists the newest of each agent.
	RevokedWorkloadCertificates(ctx context.Context, ca pki.Fingerprint, now time.Time) ([]pki.Revocation, error)
	// LastWorkloadExpiry is when the last recorded certificate expires, or zero.
	LastWorkloadExpiry(ctx context.Context) (time.Time, error)
	// DeleteWorkloadCertificates deletes those that have expired by the retention clock.
	DeleteWorkloadCertificates(ctx context.Context, now time.Time) error
}

// HeldCertificate is a workload's certificate with its agent.
type HeldCertificate struct {
	Serial  pki.Serial
	Name    workload.Name
	Content workload.Digest
	Agent   lineage.Agent
}

// WorkloadBus tells Scouts that there is something to fetch. A notice may be lost.
type WorkloadBus interface {
	Notify(agent identity.AgentID, versions workload.Versions) error
}
