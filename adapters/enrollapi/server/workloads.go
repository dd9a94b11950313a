package server

import (
	"context"
	"net/http"

	"cyphers.example/scout/adapters/enrollapi/wire"
	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/workload"
)

func workloadRoutes(mux *http.ServeMux, service *enrollment.Service) {
	mux.Handle("GET "+wire.WorkloadsPath, answer(func(r *http.Request, peer enrollment.Peer) (workload.Manifest, error) {
		return service.WorkloadManifest(r.Context(), peer)
	}))
	mux.Handle("GET "+wire.WorkloadTrustPath, answer(func(r *http.Request, peer enrollment.Peer) (workload.Trust, error) {
		return service.WorkloadTrust(r.Context(), peer)
	}))
	mux.Handle("POST "+wire.WorkloadCertificatePath, answerBody(service.WorkloadCertificate))
	mux.Handle("POST "+wire.WorkloadTokenPath, answerBody(service.WorkloadToken))
}

func answerBody[Request, Reply any](handle func(context.Context, enrollment.Peer, Request) (Reply, error)) http.HandlerFunc {
	return answer(func(r *http.Request, peer enrollment.Peer) (none Reply, err error) {
		request, err := problem.DecodeRequest[Request](r, wire.MaxRequest, problem.Lenient)
		if err != nil {
			return none, err
		}
		return handle(r.Context(), peer, request)
	})
}
