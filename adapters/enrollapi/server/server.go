// Package server serves the enrollment port: the one port that a host's identity depends on.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"time"

	"golang.org/x/time/rate"

	"cyphers.example/scout/adapters/enrollapi/wire"
	"cyphers.example/scout/adapters/internal/listen"
	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/hosttrust"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// errUnavailable replaces the error of a database outage, which may name the database's address and user.
var errUnavailable = fault.Unreachable.Errorf("the Hub cannot do this right now").Code(fault.Unavailable).
	Hint("try again shortly; the Hub's log has the cause")

// Serve serves until ctx ends. certificate gives the Hub's leaf under the CA that a client names.
func Serve(ctx context.Context, listener net.Listener, service *enrollment.Service, certificate func(named pki.Fingerprint) (*tls.Certificate, error)) error {
	config := &tls.Config{
		MinVersion: tls.VersionTLS13,
		// The service checks the certificate itself, since it may accept an expired one.
		ClientAuth: tls.RequestClientCert,
		// A resumed session would present the certificate and staple of an earlier one.
		SessionTicketsDisabled: true,
	}
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		pin := pki.NamedPin(hello.SupportedProtos)
		leaf, err := certificate(pin)
		if err != nil {
			return nil, err
		}
		own := config.Clone()
		own.Certificates = []tls.Certificate{*leaf}
		if !pin.IsZero() {
			// Negotiating the pin as the ALPN protocol passes it to the handler.
			own.NextProtos = []string{pki.PinProtocol(pin)}
		}
		return own, nil
	}
	return listen.Server{Handler: routes(service), MaxBody: wire.MaxRequest, Backlog: service.Backlog}.ServeTLS(ctx, listener, config)
}

func routes(service *enrollment.Service) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET "+wire.HubPath, answer(func(r *http.Request, peer enrollment.Peer) (message.HubInfo, error) {
		return service.Describe(r.Context(), peer)
	}))
	mux.Handle("GET "+wire.PolicyPath, answer(func(r *http.Request, peer enrollment.Peer) (message.SignedPolicy, error) {
		return service.Policy(r.Context(), peer)
	}))
	mux.Handle("GET "+wire.HostTrustPath, answer(func(r *http.Request, peer enrollment.Peer) (hosttrust.Offer, error) {
		return service.OfferHostTrust(r.Context(), peer)
	}))
	mux.Handle("POST "+wire.ReturnAttestPath, answerBody(service.ChallengeReturn))
	mux.Handle("POST "+wire.ReturnPath, answerBody(service.Return))
	mux.Handle("POST "+wire.ReceiptPath, answerBody(service.ExchangeReceipt))
	mux.Handle("POST "+wire.AttestPath, answer(func(r *http.Request, peer enrollment.Peer) (attest.Challenge, error) {
		request, err := problem.DecodeRequest[message.AttestRequest](r, wire.MaxRequest, problem.Lenient)
		if err != nil {
			return attest.Challenge{}, err
		}
		return service.Challenge(r.Context(), peer, request)
	}))
	mux.Handle("POST "+wire.EnrollPath, answer(func(r *http.Request, peer enrollment.Peer) (message.EnrollReply, error) {
		request, err := readEnrollRequest(r)
		if err != nil {
			return message.EnrollReply{}, err
		}
		return service.Enroll(r.Context(), peer, request)
	}))
	mux.Handle("POST "+wire.JoinPath, answerBody(service.Join))
	mux.Handle("POST "+wire.JoinAttestPath, answerBody(service.JoinChallenge))
	workloadRoutes(mux, service)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		problem.Write(w, r, fault.Usage.Errorf("the enrollment port has no route %s %.80q", r.Method, r.URL.Path).
			Code(fault.NotFound).Hint("the admin API has its own port, 7444 by default"))
	})
	return mux
}

func readEnrollRequest(r *http.Request) (message.EnrollRequest, error) {
	body, err := io.ReadAll(r.Body) // the listener has bounded it
	if err != nil {
		return message.EnrollRequest{}, err
	}
	request, err := wire.DecodeRequest(body)
	if err != nil {
		return request, fault.Usage.Errorf("%w", err).Code(fault.Malformed).
			Hint("send csr_pem and enrollment_token, and optionally hostname, segment, location and labels")
	}
	request.Proof = attest.Proof(r.Header.Get(wire.ProofHeader))
	request.PCRs, err = attest.ParsePCRs(r.URL.Query().Get(wire.PCRsParameter))
	return request, err
}

func answer[Reply any](handle func(*http.Request, enrollment.Peer) (Reply, error)) http.HandlerFunc {
	logOutage := rate.Sometimes{Interval: 10 * time.Second}
	return func(w http.ResponseWriter, r *http.Request) {
		from, _ := netip.ParseAddrPort(r.RemoteAddr)
		peer := enrollment.Peer{Addr: from.Addr().Unmap(), Pin: pki.NamedPin([]string{r.TLS.NegotiatedProtocol})}
		if len(r.TLS.PeerCertificates) > 0 {
			peer.Certificate = r.TLS.PeerCertificates[0]
		}
		reply, err := handle(r, peer)
		if errors.Is(err, ports.ErrUnavailable) {
			if r.Context().Err() == nil {
				logOutage.Do(func() { slog.Error("requests fail", "path", r.URL.Path, "error", err, "hint", fault.HintOf(err)) })
			}
			err = errUnavailable
		}
		if err != nil {
			problem.Write(w, r, err)
			return
		}
		problem.Reply(w, r, reply)
	}
}
