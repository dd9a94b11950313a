package client

import (
	"context"
	"net/http"

	"cyphers.example/scout/adapters/enrollapi/wire"
	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

var _ ports.WorkloadClient = client{}

func (c client) WorkloadManifest(ctx context.Context) (workload.Manifest, error) {
	return exchange(ctx, c, wire.WorkloadsPath, nil, "", lenient[workload.Manifest])
}

func (c client) WorkloadTrust(ctx context.Context) (workload.Trust, error) {
	return exchange(ctx, c, wire.WorkloadTrustPath, nil, "", func(response *http.Response) (workload.Trust, error) {
		return problem.DecodeReply[workload.Trust](response, wire.MaxTrust, problem.Lenient)
	})
}

func (c client) WorkloadCertificate(ctx context.Context, request workload.CertificateRequest) (workload.CertificateReply, error) {
	return exchange(ctx, c, wire.WorkloadCertificatePath, encode(request), "", lenient[workload.CertificateReply])
}

func (c client) WorkloadToken(ctx context.Context, request workload.TokenRequest) (workload.TokenReply, error) {
	return exchange(ctx, c, wire.WorkloadTokenPath, encode(request), "", lenient[workload.TokenReply])
}
