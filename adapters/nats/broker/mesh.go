package broker

import (
	"encoding/json"
	"errors"
	"log/slog"
	"sync"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/ports"
)

// No client's permissions include these subjects, so only Hubs can use them.
const (
	checkSubject = "hubs.check"
	endedSubject = "hubs.ended"
)

// standby is the queue group of the Hubs that cannot use the database.
const standby = "standby"

// Ask implements ports.Mesh.
func (b *Broker) Ask(held ports.Credentials) error { return b.publishJSON(checkSubject, held) }

// Announce implements ports.Mesh.
func (b *Broker) Announce(ended ports.Credentials) error { return b.publishJSON(endedSubject, ended) }

func (b *Broker) publishJSON(subject string, credentials ports.Credentials) error {
	body, err := json.Marshal(credentials)
	if err != nil {
		return err
	}
	return b.own.Publish(subject, body)
}

func credentialsTo(handle func(ports.Credentials)) nats.MsgHandler {
	return func(msg *nats.Msg) {
		var credentials ports.Credentials
		if err := json.Unmarshal(msg.Data, &credentials); err != nil {
			slog.Warn("another Hub's message is malformed", "subject", msg.Subject, "error", err)
			return
		}
		handle(credentials)
	}
}

// queueMember is this Hub's place in one of the two queue groups.
type queueMember struct {
	mu sync.Mutex
	// handlers has the subjects that the Hubs share. It is nil until Serve.
	handlers      map[string]nats.MsgHandler
	group         string
	subscriptions []*nats.Subscription
}

// StandBy implements ports.Mesh.
func (b *Broker) StandBy(on bool) error {
	if on {
		return b.join(standby)
	}
	return b.join(hubs)
}

// join subscribes in the new group before it leaves the old one, so that no message is lost.
func (b *Broker) join(group string) error {
	b.member.mu.Lock()
	defer b.member.mu.Unlock()
	if b.member.handlers == nil || b.member.group == group {
		return nil
	}
	var joined []*nats.Subscription
	for subject, handle := range b.member.handlers {
		if group == standby {
			if subject == checkSubject {
				continue
			}
			handle = b.asLastResort(handle)
		}
		subscription, err := b.listen(subject, group, handle)
		if err != nil {
			return errors.Join(err, drain(joined))
		}
		joined = append(joined, subscription)
	}
	left := b.member.subscriptions
	b.member.group, b.member.subscriptions = group, joined
	return drain(left)
}

// asLastResort ignores a message while some Hub takes checks, since such a Hub has got it too, and can store it.
func (b *Broker) asLastResort(handle nats.MsgHandler) nats.MsgHandler {
	return func(msg *nats.Msg) {
		if !b.server.GlobalAccount().SubscriptionInterest(checkSubject) {
			handle(msg)
		}
	}
}

func drain(subscriptions []*nats.Subscription) (err error) {
	for _, subscription := range subscriptions {
		err = errors.Join(err, subscription.Drain())
	}
	return err
}
