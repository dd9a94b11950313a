package server

import (
	"context"
	"encoding/pem"
	"errors"
	"net"
	"net/http"

	"cyphers.example/scout/adapters/internal/listen"
	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/issuance"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

const workloadCRLsPath = "/workload/crl.pem"

// ServeWithWorkloads is Serve, with the CRLs of the workload CAs too.
func ServeWithWorkloads(ctx context.Context, listener net.Listener, authority *ca.Authority, workloads *issuance.Service) error {
	return listen.Server{Handler: handler{authority: authority, workloads: workloads}, MaxBody: maxRequest}.ServePlain(ctx, listener)
}

// crl returns the list of a CA of either purpose.
func (h handler) crl(ctx context.Context, pin pki.Fingerprint) ([]byte, error) {
	if h.workloads != nil {
		if list, err := h.workloads.CRL(ctx, pin); !errors.Is(err, ports.ErrNotFound) {
			return list, err
		}
	}
	return h.authority.CRL(ctx, pin)
}

func (h handler) serveWorkloadCRLs(w http.ResponseWriter, r *http.Request) {
	lists, err := h.workloads.CRLs(r.Context())
	if err == nil && len(lists) == 0 {
		err = errNoSuchPath
	}
	if err != nil {
		problem.Write(w, r, err)
		return
	}
	var body []byte
	for _, list := range lists {
		body = append(body, pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: list})...)
	}
	reply(w, "application/x-pem-file", body)
}
