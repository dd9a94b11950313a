package agent

import (
	"context"

	"cyphers.example/scout/domain/endpoint"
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

// ParseHubURL returns the Hub's address as https://HOST:PORT.
//
// Deprecated: Use endpoint.Enroll.Parse.
//
//go:fix inline
func ParseHubURL(text string) (string, error) { return endpoint.Enroll.Parse(text) }

// ParseBrokerURL returns a broker's address as tls://HOST:PORT.
//
// Deprecated: Use endpoint.NATS.Parse.
//
//go:fix inline
func ParseBrokerURL(text string) (string, error) { return endpoint.NATS.Parse(text) }
