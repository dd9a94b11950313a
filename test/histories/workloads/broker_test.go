package workloads

import (
	"context"
	"encoding/json"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

// The Hub asks for receipts by command, which hubtest.Network does not carry.

type brokerLink interface {
	ports.BrokerLink
	ports.WorkloadListener
}

// link is a host's connection to NATS.
type link struct {
	brokerLink
	w         *world
	agent     identity.AgentID
	onCommand func(message.Command)
}

// Connect implements ports.BrokerDialer.
func (h *host) Connect(ctx context.Context, url string, agent identity.AgentID, handshake ports.Handshake) (ports.BrokerLink, error) {
	inner, err := h.w.net.Connect(ctx, url, agent, handshake)
	if err != nil {
		return nil, err
	}
	return &link{brokerLink: inner.(brokerLink), w: h.w, agent: agent}, nil
}

func (l *link) Listen(onCommand func(message.Command), _ func(policy.Signed)) error {
	l.w.mu.Lock()
	defer l.w.mu.Unlock()
	l.onCommand, l.w.links[l.agent] = onCommand, l
	return nil
}

func (l *link) Heartbeat(ctx context.Context, beat message.Heartbeat) (message.HeartbeatReply, error) {
	l.w.mu.Lock()
	defer l.w.mu.Unlock()
	if l.Alive().Err() == nil {
		l.w.hub.Fleet.DetectClones(l.agent, rig.Must(json.Marshal(beat)))
	}
	return l.brokerLink.Heartbeat(ctx, beat)
}

func (*link) Answer(message.CommandID, message.Result) error { return nil }

// bus is called with world.mu held.
type bus struct {
	ports.Bus
	w *world
}

func (b bus) Send(agent identity.AgentID, command message.Command) error {
	if l := b.w.links[agent]; l != nil && l.Alive().Err() == nil {
		l.onCommand(command)
	}
	return nil
}

func (w *world) connectBus() {
	w.hub.Fleet.Bus = bus{w.hub.Fleet.Bus, w}
	w.hub.Assignments.OnChange(w.hub.Fleet.NoteAssignments)
}
