package client

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/nats/wire"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
)

type link struct {
	conn     *nats.Conn
	subjects wire.Subjects
	explain  func(error) error
	alive    context.Context
	end      context.CancelCauseFunc
}

func (l *link) Alive() context.Context { return l.alive }
func (l *link) Close()                 { l.conn.Close() }

func (l *link) Listen(onCommand func(message.Command), onPolicy func(policy.Signed)) error {
	_, err := l.conn.Subscribe(wire.PolicyUpdates, func(msg *nats.Msg) { onPolicy(policy.Signed(msg.Data)) })
	if err == nil {
		_, err = l.conn.Subscribe(l.subjects.Command(), func(msg *nats.Msg) {
			if command, ok := decodeCommand(msg.Data); ok {
				onCommand(command)
			}
		})
	}
	if err == nil {
		err = l.conn.FlushTimeout(connectTimeout)
	}
	return l.explain(err)
}

// decodeCommand holds an id to the rule for agent ids, since both are tokens of the result's subject.
func decodeCommand(data []byte) (command message.Command, ok bool) {
	err := json.Unmarshal(data, &command)
	_, idErr := identity.ParseAgentID(string(command.ID))
	return command, err == nil && idErr == nil && len(command.ID) <= 253
}

func (l *link) Answer(id message.CommandID, result message.Result) error {
	body, err := json.Marshal(result)
	if err != nil {
		return err
	}
	return l.explain(l.conn.Publish(l.subjects.Result(id), body))
}

func (l *link) Heartbeat(ctx context.Context, heartbeat message.Heartbeat) (message.HeartbeatReply, error) {
	body, _ := json.Marshal(heartbeat) // text and numbers always encode
	return request[message.HeartbeatReply](ctx, l, l.subjects.Heartbeat(), body)
}

func (l *link) Report(ctx context.Context, kind identity.ReportKind, body []byte) (message.ReportAck, error) {
	return request[message.ReportAck](ctx, l, l.subjects.Report(kind), body)
}

func request[T message.HeartbeatReply | message.ReportAck](ctx context.Context, l *link, subject string, body []byte) (reply T, err error) {
	msg, err := l.conn.RequestWithContext(ctx, subject, body)
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, context.DeadlineExceeded):
		return reply, fault.Unreachable.Errorf("the broker is there, but the Hub did not answer").Hint("see the Hub's log")
	case err != nil:
		return reply, l.explain(err)
	case json.Unmarshal(msg.Data, &reply) != nil:
		return reply, fault.Protocol.Errorf("the Hub's answer on %s is malformed", subject).Hint("check that the Hub is no older than this program")
	}
	return reply, nil
}
