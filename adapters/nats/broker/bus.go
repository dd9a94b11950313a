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
	"cyphers.example/scout/ports"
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
	everyHub := map[string]nats.MsgHandler{
		wire.AnyAgent.Heartbeat(): fromScout(func(m scoutMessage) { service.DetectClones(m.from, m.Data) }),
		wire.AnyAgent.Result("*"): fromScout(func(m scoutMessage) { service.Result(m.from, message.CommandID(m.topic), m.Data) }),
	}
	oneHub := map[string]nats.MsgHandler{
		wire.AnyAgent.Heartbeat(): fromScout(func(m scoutMessage) {
			if reply, ok := service.Heartbeat(m.from, m.Data); ok {
				answer(m, reply)
			}
		}),
		wire.AnyAgent.Report("*"): fromScout(func(m scoutMessage) {
			service.Report(ctx, m.from, m.topic, m.Data, func(ack message.ReportAck) { answer(m, ack) })
		}),
	}
	if service.Cluster.Mesh != nil {
		everyHub[endedSubject] = credentialsTo(service.CredentialsEnded)
		oneHub[checkSubject] = credentialsTo(func(held ports.Credentials) { service.CheckCredentials(ctx, held) })
	}
	for subject, handle := range everyHub {
		if _, err := b.listen(subject, "", handle); err != nil {
			return err
		}
	}
	b.member.mu.Lock()
	b.member.handlers = oneHub
	b.member.mu.Unlock()
	return cmp.Or(b.join(hubs), b.own.FlushTimeout(timeout))
}

func (b *Broker) listen(subject, queue string, handle nats.MsgHandler) (*nats.Subscription, error) {
	subscription, err := b.own.QueueSubscribe(subject, queue, handle)
	if err != nil {
		return nil, err
	}
	return subscription, subscription.SetPendingLimits(32<<10, 32<<20)
}

func fromScout(handle func(scoutMessage)) nats.MsgHandler {
	return func(msg *nats.Msg) {
		if tokens := strings.Split(msg.Subject, "."); len(tokens) > 2 {
			handle(scoutMessage{Msg: msg, from: identity.AgentID(strings.Clone(tokens[1])), topic: tokens[len(tokens)-1]})
		}
	}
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
