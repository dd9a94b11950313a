// Package server serves the PKI port: the CAs' certificates, their CRLs and OCSP. It is plain
// HTTP, since all of it is public and signed, and whoever asks may not trust the Hub yet.
package server

import (
	"context"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/crypto/ocsp"

	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/issuance"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
)

const maxRequest = 8 << 10

var errNoSuchPath = fault.Usage.Errorf("nothing is served here for this method and path").Code(fault.NotFound).
	Hint("this is the PKI port: it serves /ca.pem, the workloads' bundle, and the CRL and OCSP addresses that certificates name")

// Serve answers until ctx ends.
func Serve(ctx context.Context, listener net.Listener, authority *ca.Authority) error {
	return ServeWithWorkloads(ctx, listener, authority, nil)
}

type handler struct {
	authority *ca.Authority
	workloads *issuance.Service
}

// ServeHTTP routes by itself, since a ServeMux would redirect the double slashes that an OCSP
// request in base64 may hold.
func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	digits, encoded, _ := strings.Cut(rest, "/")
	pin, _ := pki.ParseFingerprint(digits) // anything else matches no path below
	get := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch path := r.URL.Path; {
	case get && path == "/ca.pem":
		reply(w, "application/x-pem-file", h.authority.Certificates())
	case get && path == pki.CRLPath(pin):
		if list, err := h.crl(r.Context(), pin); err != nil {
			problem.Write(w, r, err)
		} else {
			reply(w, "application/pkix-crl", list)
		}
	case get && strings.HasPrefix(path, pki.OCSPPath(pin)+"/"):
		h.serveOCSP(w, r, pin, base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded)))
	case get && path == workloadCRLsPath && h.workloads != nil:
		h.serveWorkloadCRLs(w, r)
	case r.Method == http.MethodPost && strings.TrimSuffix(path, "/") == pki.OCSPPath(pin):
		h.serveOCSP(w, r, pin, r.Body)
	case get && h.bundleFormat(path) != "":
		h.serveBundle(w, r, h.bundleFormat(path))
	default:
		problem.Write(w, r, errNoSuchPath)
	}
}

// serveOCSP reports errors as unsigned OCSP responses, since OCSP clients read nothing else.
func (h handler) serveOCSP(w http.ResponseWriter, r *http.Request, pin pki.Fingerprint, body io.Reader) {
	response := ocsp.MalformedRequestErrorResponse
	if request, err := io.ReadAll(body); err == nil {
		switch signed, err := h.authority.OCSP(r.Context(), pin, request); {
		case err == nil:
			response = signed
		case fault.CodeOf(err) == fault.NotFound:
			response = ocsp.UnauthorizedErrorResponse
		case fault.CodeOf(err) != fault.Malformed:
			response = ocsp.TryLaterErrorResponse
		}
	}
	reply(w, "application/ocsp-response", response)
}

func reply(w http.ResponseWriter, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Header().Set("Cache-Control", "no-cache") // or a proxy would hide a revocation
	_, _ = w.Write(body)                        // it fails only if the client has left
}
