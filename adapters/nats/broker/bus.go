package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/nats/wire"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
)

// hubs is the queue group through which one Hub of a cluster gets a message.
const hubs = "hubs"

// Connected implements ports.Bus. Every Hub of a cluster knows all subscriptions, and only the agent itself may
// subscribe to its command subject.
func (b *Broker) Connected(agent identity.AgentID) bool {
	return b.server.GlobalAccount().SubscriptionInterest(wire.Subjects(agent).Command())
}

// Send implements ports.Bus.
func (b *Broker) Send(agent identity.AgentID, command message.Command) error {
	body, err := json.Marshal(command)
	if err != nil {
		return err
	}
	return b.own.Publish(wire.Subjects(agent).Command(), body)
}

// Push implements ports.Bus.
func (b *Broker) Push(signed policy.Signed) error {
	return b.own.Publish(wire.PolicyUpdates, []byte(signed))
}

// scoutMessage is a message from a Scout. The server has checked that the subject is the sender's.
type scoutMessage struct {
	*nats.Msg
	from identity.AgentID
	// topic is the subject's last token: a report's kind, or a result's command.
	topic string
}

func (b *Broker) subscribe(ctx context.Context, service *fleet.Service) error {
	return cmp.Or(
		b.receive(wire.AnyAgent.Heartbeat(), "", func(m scoutMessage) { service.DetectClones(m.from, m.Data) }),
		b.receive(wire.AnyAgent.Heartbeat(), hubs, func(m scoutMessage) {
			if reply, ok := service.Heartbeat(m.from, m.Data); ok {
				answer(m, reply)
			}
		}),
		b.receive(wire.AnyAgent.Report("*"), hubs, func(m scoutMessage) {
			service.Report(ctx, m.from, m.topic, m.Data, func(ack message.ReportAck) { answer(m, ack) })
		}),
		b.receive(wire.AnyAgent.Result("*"), "", func(m scoutMessage) { service.Result(m.from, message.CommandID(m.topic), m.Data) }),
		b.own.FlushTimeout(timeout),
	)
}

func (b *Broker) receive(subject, queue string, handle func(scoutMessage)) error {
	subscription, err := b.own.QueueSubscribe(subject, queue, func(msg *nats.Msg) {
		if tokens := strings.Split(msg.Subject, "."); len(tokens) > 2 {
			handle(scoutMessage{Msg: msg, from: identity.AgentID(strings.Clone(tokens[1])), topic: tokens[len(tokens)-1]})
		}
	})
	if err != nil {
		return err
	}
	return subscription.SetPendingLimits(32<<10, 32<<20)
}

// inboxSuffix is what may follow an inbox's prefix. The server closes a connection that uses too long a subject.
var inboxSuffix = regexp.MustCompile(`^(\.[\w-]{1,64}){1,4}$`)

// answer replies only to the sender's own inbox. NATS checks no reply subject, so a Scout
// could otherwise have the Hub publish anywhere.
func answer[T message.HeartbeatReply | message.ReportAck](m scoutMessage, reply T) {
	if rest, own := strings.CutPrefix(m.Reply, wire.Subjects(m.from).Inbox()); own && inboxSuffix.MatchString(rest) {
		body, _ := json.Marshal(reply) // text and numbers always encode
		_ = m.Respond(body)            // if it is lost, the Scout asks again
	}
}
