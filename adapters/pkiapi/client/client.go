// Package client fetches revocation lists from the Hub's plain HTTP port. A list is signed,
// so the transport needs no trust.
package client

import (
	"context"
	"net/http"

	"cyphers.example/scout/adapters/internal/dial"
	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/domain/fault"
)

const maxCRL = 32 << 20

// CRLs implements ports.CRLSource.
type CRLs struct{}

// FetchCRL implements ports.CRLSource.
func (CRLs) FetchCRL(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, fault.Protocol.Errorf("the CRL's address %.200q is not a URL", url).Hint("check the Hub's --public-pki-url")
	}
	request.Close = true
	response, err := dial.Client(nil).Do(request)
	if err != nil {
		return nil, dial.Classify(request.URL.Host, err)
	}
	defer response.Body.Close()
	return problem.ReadReply(response, maxCRL)
}
