package client

import (
	"context"
	"net/http"

	"cyphers.example/scout/adapters/enrollapi/wire"
	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/domain/hosttrust"
	"cyphers.example/scout/ports"
)

var _ ports.HostTrustClient = client{}

func (c client) HostTrust(ctx context.Context) (hosttrust.Offer, error) {
	return exchange(ctx, c, wire.HostTrustPath, nil, "", func(response *http.Response) (hosttrust.Offer, error) {
		return problem.DecodeReply[hosttrust.Offer](response, wire.MaxTrust, problem.Lenient)
	})
}
