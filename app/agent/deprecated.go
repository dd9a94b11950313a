package agent

import (
	"context"
)

// Survey is the former name of DoctorInput.
//
// Deprecated: Use DoctorInput.
//
//go:fix inline
type Survey = DoctorInput

// Tidy is the former name of CleanUp.
//
// Deprecated: Use CleanUp.
//
//go:fix inline
func (a *Agent) Tidy(ctx context.Context) { a.CleanUp(ctx) }
