package ports

import (
	"context"

	"cyphers.example/scout/domain/workload"
)

// WorkloadClient is an EnrollClient that also carries a host's requests for its workloads.
type WorkloadClient interface {
	WorkloadManifest(ctx context.Context) (workload.Manifest, error)
	WorkloadTrust(ctx context.Context) (workload.Trust, error)
	WorkloadCertificate(ctx context.Context, request workload.CertificateRequest) (workload.CertificateReply, error)
	WorkloadToken(ctx context.Context, request workload.TokenRequest) (workload.TokenReply, error)
}

// WorkloadSource gives the identities that a host holds for its workloads.
type WorkloadSource interface {
	// Workloads never waits. Changed is closed when a later snapshot exists.
	Workloads() (current *workload.Snapshot, changed <-chan struct{})
	// WorkloadToken returns a cached token, or asks the Hub. The caller has checked who may have it.
	// It calls spend before each request to the Hub, and fails with its error.
	WorkloadToken(ctx context.Context, request workload.TokenRequest, spend func() error) (workload.Token, error)
}
