package broker

import (
	"encoding/json"

	"cyphers.example/scout/adapters/nats/wire"
	"cyphers.example/scout/domain/hosttrust"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/ports"
)

var _ ports.HostTrustBus = (*Broker)(nil)

// OfferHostTrust implements ports.HostTrustBus.
func (b *Broker) OfferHostTrust(agent identity.AgentID, offer hosttrust.Offer) error {
	body, _ := json.Marshal(offer) // text and numbers always encode
	return b.own.Publish(wire.Subjects(agent).HostTrust(), body)
}
