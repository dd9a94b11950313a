package client

import (
	"context"
	"encoding/json"

	"cyphers.example/scout/adapters/enrollapi/wire"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

var _ ports.ReturnClient = client{}

func (c client) ChallengeReturn(ctx context.Context, claim attest.ReturnClaim) (attest.ReturnChallenge, error) {
	body, _ := json.Marshal(claim) // text and bytes always encode
	return exchange(ctx, c, wire.ReturnAttestPath, body, "", lenient[attest.ReturnChallenge])
}

func (c client) Return(ctx context.Context, request message.ReturnRequest) (message.EnrollReply, error) {
	body, _ := json.Marshal(request) // text and bytes always encode
	return exchange(ctx, c, wire.ReturnPath, body, "", lenient[message.EnrollReply])
}
