// Package client is Scout's side of the Hub's enrollment port.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"cyphers.example/scout/adapters/enrollapi/wire"
	"cyphers.example/scout/adapters/internal/dial"
	"cyphers.example/scout/adapters/internal/pinned"
	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

// Dialer implements ports.HubDialer over HTTPS.
type Dialer struct{}

type line struct {
	url  string
	tls  *pinned.Client
	http *http.Client
}

// Dial implements ports.HubDialer.
func (Dialer) Dial(url string, handshake ports.Handshake) ports.HubLine {
	client := pinned.New(strings.TrimPrefix(url, "https://"), handshake)
	return line{url: url, tls: client, http: dial.Client(client.Config())}
}

func (l line) Close() { l.http.CloseIdleConnections() }

func (l line) Info(ctx context.Context) (message.HubInfo, error) {
	return exchange(ctx, l, call{method: http.MethodGet, path: wire.HubPath}, lenient[message.HubInfo])
}

func (l line) Policy(ctx context.Context) (message.SignedPolicy, error) {
	return exchange(ctx, l, call{method: http.MethodGet, path: wire.PolicyPath}, lenient[message.SignedPolicy])
}

func (l line) Challenge(ctx context.Context, request message.AttestRequest) (attest.Challenge, error) {
	return exchange(ctx, l, post(wire.AttestPath, request, ""), lenient[attest.Challenge])
}

func (l line) Enroll(ctx context.Context, request message.EnrollRequest) (message.EnrollReply, error) {
	return exchange(ctx, l, post(wire.EnrollPath, request, request.Proof), strict)
}

type call struct {
	method, path string
	body         []byte
	proof        attest.Proof
}

func post[T message.EnrollRequest | message.AttestRequest](path string, request T, proof attest.Proof) call {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(request) // text and bytes always encode
	return call{method: http.MethodPost, path: path, body: body.Bytes(), proof: proof}
}

func exchange[T any](ctx context.Context, l line, c call, decode func(*http.Response) (T, error)) (T, error) {
	var none T
	if len(c.body) > wire.MaxRequest {
		return none, problem.TooLarge(wire.MaxRequest)
	}
	request, err := http.NewRequestWithContext(ctx, c.method, l.url+c.path, bytes.NewReader(c.body))
	// Over http:// there would be no handshake, and so no pin.
	if err != nil || request.URL.Scheme != "https" {
		return none, fault.Usage.Errorf("the Hub's address is not an https:// URL").Hint("give one with --hub-url")
	}
	if c.body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if c.proof != "" {
		request.Header.Set(wire.ProofHeader, string(c.proof))
	}
	response, err := l.http.Do(request)
	if err != nil {
		return none, l.tls.Explain(err)
	}
	defer response.Body.Close()
	return decode(response)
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
