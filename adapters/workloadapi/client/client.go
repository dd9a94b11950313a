// Package client calls the workload socket, for the commands that hand an identity to a service.
package client

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"

	"cyphers.example/scout/adapters/workloadapi/internal/wire"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
)

// callTimeout bounds the wait for an answer, and for a stream's first message.
const callTimeout = 30 * time.Second

// Client calls one socket. It connects when it is first used, and again after a failure.
type Client struct {
	path      string
	transport *http.Transport
}

// New takes the socket's path.
func New(path string) *Client {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	return &Client{path, &http.Transport{
		Protocols: &protocols, ResponseHeaderTimeout: callTimeout,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		},
	}}
}

// Close ends the connection.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

func method[Request, Response any](c *Client, path string) *connect.Client[Request, Response] {
	return connect.NewClient[Request, Response](&http.Client{Transport: c.transport}, "http://localhost"+path, connect.WithGRPC())
}

func secured[M any](message *M) *connect.Request[M] {
	request := connect.NewRequest(message)
	request.Header().Set(wire.SecurityHeader, "true")
	return request
}

func call[Response, Request any](ctx context.Context, c *Client, path string, request *Request) (*Response, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response, err := method[Request, Response](c, path).CallUnary(ctx, secured(request))
	if err != nil {
		return nil, c.explain(err)
	}
	return response.Msg, nil
}

// Token returns a JWT-SVID of one of the caller's identities.
func (c *Client) Token(ctx context.Context, id Identity, audience []string) (workload.Token, error) {
	response, err := call[wire.JWTSVIDResponse](ctx, c, wire.FetchJWTSVID, &wire.JWTSVIDRequest{Audience: audience, SpiffeId: id.ID})
	if err != nil {
		return "", err
	}
	if len(response.Svids) != 1 || response.Svids[0].Svid == "" {
		return "", c.malformed()
	}
	return workload.Token(response.Svids[0].Svid), nil
}

// Certificate is an X509-SVID with what verifies others, all as PEM.
type Certificate struct{ Chain, Key, Bundle, CRLs []byte }

// WatchCertificate calls got with an identity's certificate, and again at each change. It returns when
// got returns false, and fails when the stream ends or no longer has that certificate.
func (c *Client) WatchCertificate(ctx context.Context, id Identity, got func(Certificate) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := method[wire.Empty, wire.X509SVIDResponse](c, wire.FetchX509SVID).CallServerStream(ctx, secured(&wire.Empty{}))
	if err != nil {
		cancel()
		return c.explain(err)
	}
	defer stream.Close()
	defer cancel() // before Close, which would wait for the stream's end
	for stream.Receive() {
		svids := stream.Msg().Svids
		at := slices.IndexFunc(svids, func(svid *wire.X509SVID) bool { return svid.Hint == string(id.Name) && svid.SpiffeId == id.ID })
		if at < 0 {
			return fault.Unreachable.Errorf("Scout has no valid certificate for %s", id.Name).Hint("`scout status` says why")
		}
		certificate, ok := toPEM(svids[at], stream.Msg().Crl)
		if !ok {
			return c.malformed()
		}
		if !got(certificate) {
			return nil
		}
	}
	return c.explain(stream.Err())
}

func toPEM(svid *wire.X509SVID, crls [][]byte) (Certificate, bool) {
	// A parser that fails returns no certificates.
	chain, _ := x509.ParseCertificates(svid.X509Svid)
	bundle, _ := x509.ParseCertificates(svid.Bundle)
	c := Certificate{
		Chain: pki.EncodeCertificates(chain...), Bundle: pki.EncodeCertificates(bundle...),
		Key: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: svid.X509SvidKey}),
	}
	for _, crl := range crls {
		c.CRLs = append(c.CRLs, pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: crl})...)
	}
	return c, len(chain) > 0 && len(bundle) > 0 && len(svid.X509SvidKey) > 0
}

func (c *Client) malformed() error {
	return fault.Protocol.Errorf("%s did not answer as Scout does", c.path).Hint("check --workload-socket and SPIFFE_ENDPOINT_SOCKET")
}

func (c *Client) explain(err error) error {
	refusal, ok := errors.AsType[*connect.Error](err)
	switch {
	case !ok:
		return fault.Unreachable.Errorf("Scout ended the stream")
	case !connect.IsWireError(err):
		return fault.Unreachable.Errorf("cannot reach Scout at %s: %s", c.path, refusal.Message()).
			Hint("check that `scout run` is running with this --workload-socket")
	case refusal.Code() == connect.CodePermissionDenied:
		return fault.Denied.Errorf("%s", refusal.Message())
	case refusal.Code() == connect.CodeInvalidArgument, refusal.Code() == connect.CodeResourceExhausted:
		return fault.Usage.Errorf("%s", refusal.Message())
	case refusal.Code() == connect.CodeUnimplemented:
		return c.malformed()
	}
	return fault.Unreachable.Errorf("%s", refusal.Message()).Hint("try again later; `scout status` shows what Scout is waiting for")
}
