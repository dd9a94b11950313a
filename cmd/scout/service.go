package main

import (
	"cmp"
	"context"

	"cyphers.example/scout/adapters/control"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

// service is the running Scout as the control socket sees it.
type service struct {
	*agent.Agent
	host host
}

// Diagnose prefers the caller's settings, so that an edited config is tested before a restart.
func (s service) Diagnose(ctx context.Context, asked control.Hub) message.Diagnosis {
	h := s.host
	h.HubURL = cmp.Or(asked.URL, h.HubURL)
	h.Pins.CA, h.Pins.Signer = cmp.Or(asked.Pins.CA, h.Pins.CA), cmp.Or(asked.Pins.Signer, h.Pins.Signer)
	if len(asked.Brokers) > 0 {
		h.Brokers = asked.Brokers
	}
	return h.diagnose(ctx, s.Status(), nil)
}

// Rotate refuses a store that would end the export.
func (s service) Rotate(ctx context.Context, store ports.KeyStore) error {
	if err := s.host.exporter().CheckStore(store); err != nil {
		return err
	}
	return s.Agent.Rotate(ctx, store)
}
