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

// Connected implements ports.Bus. Subscriptions are known all over a cluster, and only the
// agent itself may have one that matches its command subject.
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

// letter is a message from a Scout. The server has checked that the subject is the sender's.
type letter struct {
	*nats.Msg
	from identity.AgentID
	// topic is the subject's last token: a report's kind, or a result's command.
	topic string
}

func (b *Broker) subscribe(ctx context.Context, service *fleet.Service) error {
	return cmp.Or(
		b.receive(wire.AnyAgent.Heartbeat(), "", func(l letter) { service.DetectClones(l.from, l.Data) }),
		b.receive(wire.AnyAgent.Heartbeat(), hubs, func(l letter) {
			if reply, ok := service.Heartbeat(l.from, l.Data); ok {
				answer(l, reply)
			}
		}),
		b.receive(wire.AnyAgent.Report("*"), hubs, func(l letter) {
			service.Report(ctx, l.from, l.topic, l.Data, func(ack message.ReportAck) { answer(l, ack) })
		}),
		b.receive(wire.AnyAgent.Result("*"), "", func(l letter) { service.Result(l.from, message.CommandID(l.topic), l.Data) }),
		b.own.FlushTimeout(timeout),
	)
}

func (b *Broker) receive(subject, queue string, handle func(letter)) error {
	subscription, err := b.own.QueueSubscribe(subject, queue, func(msg *nats.Msg) {
		if tokens := strings.Split(msg.Subject, "."); len(tokens) > 2 {
			handle(letter{Msg: msg, from: identity.AgentID(strings.Clone(tokens[1])), topic: tokens[len(tokens)-1]})
		}
	})
	if err != nil {
		return err
	}
	return subscription.SetPendingLimits(32<<10, 32<<20)
}

// mailbox is what may follow an inbox's prefix. The server hangs up on a subject that is too long.
var mailbox = regexp.MustCompile(`^(\.[\w-]{1,64}){1,4}$`)

// answer replies only to the sender's own inbox. NATS checks no reply subject, so a Scout
// could otherwise have the Hub publish anywhere.
func answer[T message.HeartbeatReply | message.ReportAck](l letter, reply T) {
	if rest, own := strings.CutPrefix(l.Reply, wire.Subjects(l.from).Inbox()); own && mailbox.MatchString(rest) {
		body, _ := json.Marshal(reply) // text and numbers always encode
		_ = l.Respond(body)            // if it is lost, the Scout asks again
	}
}
