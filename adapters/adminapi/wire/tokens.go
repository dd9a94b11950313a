package wire

import (
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/policy"
)

// The routes for tokens.
var (
	CreateToken   = Call[enrollment.TokenRequest, enrollment.CreatedToken](post("/v1/tokens", auth.ManageTokens))
	RecoveryToken = Call[RecoveryRequest, enrollment.CreatedToken](post("/v1/tokens/recovery", auth.Administer))
	ListTokens    = Stream[None, lineage.TokenRecord](get("/v1/tokens", auth.ReadEnrollment))
	RevokeToken   = Call[TokenID, lineage.TokenRecord](post("/v1/tokens/revoke", auth.ManageTokens))
)

// RecoveryRequest asks for a recovery token for an agent, given by id or name.
type RecoveryRequest struct {
	Agent string `json:"agent"`
	TokenOrder
}

// TokenOrder names the request that a recovery embeds. The field's name is part of the API.
type TokenOrder = enrollment.TokenRequest

// ShowEnrollInfo returns what an installer needs. None of it is secret.
var ShowEnrollInfo = Call[None, EnrollInfo](get("/v1/directions", auth.ReadEnrollment))

// EnrollInfo is all that a host needs to enroll, except a token.
type EnrollInfo struct {
	HubURL string `json:"hub_url"`
	policy.Pins
}

// TokenID picks a token.
type TokenID struct {
	ID lineage.TokenID `json:"id"`
}
