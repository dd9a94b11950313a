package enrollment

import (
	"context"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
)

// TokenOrder is an alias of TokenRequest.
//
// Deprecated: Use TokenRequest.
//
//go:fix inline
type TokenOrder = TokenRequest

// Invitation is an alias of CreatedToken.
//
// Deprecated: Use CreatedToken.
//
//go:fix inline
type Invitation = CreatedToken

// Invite calls CreateToken.
//
// Deprecated: Use CreateToken.
//
//go:fix inline
func (s *Service) Invite(ctx context.Context, by audit.Origin, request TokenRequest) (CreatedToken, error) {
	return s.CreateToken(ctx, by, request)
}

// InviteBack calls CreateRecoveryToken.
//
// Deprecated: Use CreateRecoveryToken.
//
//go:fix inline
func (s *Service) InviteBack(ctx context.Context, by audit.Origin, id identity.AgentID, request TokenRequest) (CreatedToken, error) {
	return s.CreateRecoveryToken(ctx, by, id, request)
}
