package client

import (
	"context"

	"cyphers.example/scout/adapters/enrollapi/wire"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

var _ ports.JoinClient = client{}

func (c client) Join(ctx context.Context, request message.JoinRequest) (message.EnrollReply, error) {
	return exchange(ctx, c, wire.JoinPath, encode(request), "", lenient[message.EnrollReply])
}

func (c client) JoinChallenge(ctx context.Context, request message.JoinAttestRequest) (attest.Challenge, error) {
	return exchange(ctx, c, wire.JoinAttestPath, encode(request), "", lenient[attest.Challenge])
}
