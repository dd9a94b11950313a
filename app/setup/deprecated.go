package setup

import (
	"context"

	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// Found is the former name of Bootstrap.
//
// Deprecated: Use Bootstrap.
//
//go:fix inline
func (s Site) Found(ctx context.Context, choice Choice) (Outcome, error) {
	return s.Bootstrap(ctx, choice)
}

// Refuse is the former name of AlreadyExists.
//
// Deprecated: Use AlreadyExists.
//
//go:fix inline
func Refuse(pins policy.Pins) error { return AlreadyExists(pins) }

// Vacant is the former name of NoDeployment.
//
// Deprecated: Use NoDeployment.
//
//go:fix inline
func Vacant(home ports.HubDir) error { return NoDeployment(home) }
