// Package client fetches revocation lists from the Hub's plain HTTP port. A list is signed,
// so the transport needs no trust.
package client

import (
	"context"
	"net/http"
	"time"

	"cyphers.example/scout/adapters/internal/dial"
	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/domain/fault"
)

const maxCRL = 32 << 20

// plan moves on quickly, since a broker's handshake waits for the list.
var plan = dial.Plan{Overlap: 1500 * time.Millisecond, Attempts: 4, Within: 10 * time.Second, PlainHTTP: true}

// CRLs implements ports.CRLSource and ports.CRLFinder.
type CRLs struct{}

// FetchCRL implements ports.CRLSource.
func (c CRLs) FetchCRL(ctx context.Context, url string) ([]byte, error) {
	return c.FindCRL(ctx, url, func([]byte) error { return nil })
}

// FindCRL implements ports.CRLFinder.
func (CRLs) FindCRL(ctx context.Context, url string, check func(der []byte) error) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil || request.URL.Host == "" {
		return nil, fault.Protocol.Errorf("the CRL's address %.200q is not a URL", url).Hint("check the Hub's --public-pki-url")
	}
	request.Close = true
	client := &dial.HTTP{Plan: plan, Explain: func(err error) error { return dial.Classify(request.URL.Host, err) }}
	defer client.Close()
	return dial.Fetch(client, request, func(response *http.Response) ([]byte, error) {
		der, err := problem.ReadReply(response, maxCRL)
		if err != nil {
			return nil, err
		}
		return der, check(der)
	})
}
