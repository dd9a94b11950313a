package broker

import (
	"encoding/json"

	"cyphers.example/scout/adapters/nats/wire"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/workload"
)

// Notify implements ports.WorkloadBus.
func (b *Broker) Notify(agent identity.AgentID, versions workload.Versions) error {
	body, err := json.Marshal(versions)
	if err != nil {
		return err
	}
	return b.own.Publish(wire.Subjects(agent).Workloads(), body)
}
