package ports

import (
	"context"
	"errors"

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

// WorkloadListener is a BrokerLink that also hears the Hub's notices.
type WorkloadListener interface {
	// ListenForWorkloads is called before Listen. The handler must not block.
	ListenForWorkloads(onNotice func(workload.Versions)) error
}

// WorkloadDir is a DataDir that also keeps one file for the host's workloads. Erase deletes it.
type WorkloadDir interface {
	// LoadWorkloads returns nil if there is none.
	LoadWorkloads() ([]byte, error)
	HasWorkloads() bool
	// SaveWorkloads leaves the old content or the new, whole.
	SaveWorkloads(content []byte) error
	DeleteWorkloads() error
	Owner() (KeyOwner, error)
}

// ErrCannotSeal marks a store that lacks the means, so that trying again is of no use.
var ErrCannotSeal = errors.New("the key store cannot encrypt them")

// Sealer is Keys whose devices also encrypt a short secret, which then only the same device opens.
type Sealer interface {
	Seal(ctx context.Context, store KeyStore, owner KeyOwner, secret []byte) (sealed KeyRef, err error)
	Unseal(ctx context.Context, sealed KeyRef) (secret []byte, err error)
	// DeleteSealingKey removes what Seal has left in a token. None is no error.
	DeleteSealingKey(ctx context.Context, store KeyStore, owner KeyOwner) error
}
