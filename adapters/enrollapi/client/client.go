// Package client is Scout's side of the Hub's enrollment port.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"cyphers.example/scout/adapters/enrollapi/wire"
	"cyphers.example/scout/adapters/internal/dial"
	"cyphers.example/scout/adapters/internal/pinned"
	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

// plan leaves time within a minute for two Hubs that hang, also behind a load balancer.
var plan = dial.Plan{Overlap: 3 * time.Second, Attempts: 8, Within: 30 * time.Second, OnlyProxy: true}

// Dialer implements ports.HubDialer over HTTPS.
type Dialer struct{}

type client struct {
	url       string
	http      *dial.HTTP
	handshake *ports.Handshake
}

// Dial implements ports.HubDialer.
func (Dialer) Dial(url string, handshake ports.Handshake) ports.EnrollClient {
	tls := pinned.New(strings.TrimPrefix(url, "https://"), handshake)
	return client{url: url, handshake: &handshake, http: &dial.HTTP{Plan: plan, TLS: tls.Config(), Explain: tls.Explain}}
}

// CheckProxies implements ports.ProxyChecker.
func (Dialer) CheckProxies() error { return dial.CheckProxies() }

func (c client) Close() { c.http.Close() }

func (c client) Info(ctx context.Context) (message.HubInfo, error) {
	return exchange(ctx, c, wire.HubPath, nil, "", lenient[message.HubInfo])
}

func (c client) Policy(ctx context.Context) (message.SignedPolicy, error) {
	return exchange(ctx, c, wire.PolicyPath, nil, "", lenient[message.SignedPolicy])
}

func (c client) Challenge(ctx context.Context, request message.AttestRequest) (attest.Challenge, error) {
	return exchange(ctx, c, wire.AttestPath, encode(request), "", lenient[attest.Challenge])
}

func (c client) Enroll(ctx context.Context, request message.EnrollRequest) (message.EnrollReply, error) {
	path := wire.EnrollPath
	if request.PCRs != 0 {
		path += "?" + wire.PCRsParameter + "=" + request.PCRs.String()
	}
	return exchange(ctx, c, path, encode(request), request.Proof, strict)
}

func encode[T message.EnrollRequest | message.AttestRequest | message.JoinRequest | message.JoinAttestRequest | workload.CertificateRequest | workload.TokenRequest](request T) []byte {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(request) // text and bytes always encode
	return body.Bytes()
}

// exchange sends a POST if there is a body, and otherwise a GET.
func exchange[T any](ctx context.Context, c client, path string, body []byte, proof attest.Proof, decode func(*http.Response) (T, error)) (none T, _ error) {
	if len(body) > wire.MaxRequest {
		return none, problem.TooLarge(wire.MaxRequest)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url+path, bytes.NewReader(body))
	// Over http:// there would be no handshake, and so no pin.
	if err != nil || request.URL.Scheme != "https" {
		return none, fault.Usage.Errorf("the Hub's address is not an https:// URL").Hint("give one with --hub-url")
	}
	if body != nil {
		request.Method = http.MethodPost
		request.Header.Set("Content-Type", "application/json")
	}
	if proof != "" {
		request.Header.Set(wire.ProofHeader, string(proof))
	}
	return dial.Fetch(c.http, request, func(response *http.Response) (T, error) {
		if answered := c.handshake.Answered; answered != nil {
			answered(response.TLS.PeerCertificates)
		}
		return decode(response)
	})
}

func lenient[T any](response *http.Response) (T, error) {
	return problem.DecodeReply[T](response, wire.MaxReply, problem.Lenient)
}

func strict(response *http.Response) (message.EnrollReply, error) {
	body, err := problem.ReadReply(response, wire.MaxReply)
	if err != nil {
		return message.EnrollReply{}, err
	}
	reply, err := wire.DecodeReply(body)
	if err != nil {
		return message.EnrollReply{}, fault.Protocol.Errorf("the Hub's reply is malformed: %s", text.Printable(err.Error())).
			Hint("check that the URL leads to a Hub")
	}
	return reply, nil
}
