package wire

import (
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/policy"
)

// The routes for tokens. A recovery token takes over an identity, so only an admin makes
// one, and an enroller neither sees nor revokes one.
var (
	CreateToken   = Call[enrollment.TokenOrder, enrollment.Invitation](post("/v1/tokens", account.Enroller))
	RecoveryToken = Call[RecoveryOrder, enrollment.Invitation](post("/v1/tokens/recovery"))
	ListTokens    = Stream[None, lineage.Grant](Get("/v1/tokens", account.Enroller, account.Viewer))
	RevokeToken   = Call[TokenID, lineage.Grant](post("/v1/tokens/revoke", account.Enroller))
)

// RecoveryOrder asks for a recovery token for an agent, given by id or name.
type RecoveryOrder struct {
	Agent string `json:"agent"`
	enrollment.TokenOrder
}

// ShowDirections gives what an installer holds. None of it is secret.
var ShowDirections = Call[None, Directions](Get("/v1/directions", account.Enroller, account.Viewer))

// Directions are all that a host needs to enroll, but for a token.
type Directions struct {
	HubURL string `json:"hub_url"`
	policy.Pins
}

// TokenID picks a token.
type TokenID struct {
	ID lineage.TokenID `json:"id"`
}
