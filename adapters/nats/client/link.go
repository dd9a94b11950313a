package client

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/internal/dial"
	"cyphers.example/scout/adapters/nats/wire"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
)

// answerTimeout is how long the Hub has to answer, apart from the time that the bytes take.
const answerTimeout = 5 * time.Second

type link struct {
	socket   *keptAlive
	meter    *dial.Meter
	conn     *nats.Conn
	subjects wire.Subjects
	explain  func(error) error
	alive    context.Context
	end      context.CancelCauseFunc
}

func (l *link) Alive() context.Context { return l.alive }

func (l *link) Close() {
	defer time.AfterFunc(time.Second, func() { _ = l.socket.Close() }).Stop() // the library waits for its writes
	l.conn.Close()
}

// flush returns once all that was on its way, in either direction, has arrived. If that stalls, it ends
// the connection.
func (l *link) flush(ctx context.Context, first time.Duration) error {
	limited, cancel := context.WithTimeout(ctx, longestTransfer)
	defer cancel()
	moving, stop := l.meter.Watch(limited, first, dial.StallTimeout)
	defer stop()
	err := l.conn.FlushWithContext(moving)
	if err != nil && moving.Err() != nil && ctx.Err() == nil {
		err = l.explain(context.DeadlineExceeded)
		l.end(err)
		l.Close()
	}
	return err
}

// untilUnanswered returns a context that ends when the reply to a request is neither here nor on its way.
func (l *link) untilUnanswered(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(answerTimeout, func() {
		defer cancel()
		// After a slow flush the request may only just have arrived, so the Hub's time starts again.
		for limit := time.Now().Add(longestTransfer); time.Now().Before(limit); {
			began := time.Now()
			if l.flush(ctx, dial.StallTimeout+l.socket.sendTime()) != nil {
				return
			}
			took := time.Since(began)
			select {
			case <-ctx.Done():
			case <-time.After(min(took, answerTimeout)):
			}
			if took < answerTimeout || ctx.Err() != nil {
				return
			}
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel()
	}
}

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
		err = l.flush(context.Background(), connectTimeout)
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
	waiting, stop := l.untilUnanswered(ctx)
	defer stop()
	msg, err := l.conn.RequestWithContext(waiting, subject, body)
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled) && ctx.Err() == nil:
		return reply, fault.Unreachable.Errorf("the broker is there, but the Hub did not answer").Hint("see the Hub's log")
	case err != nil:
		return reply, l.explain(err)
	case json.Unmarshal(msg.Data, &reply) != nil:
		return reply, fault.Protocol.Errorf("the Hub's answer on %s is malformed", subject).Hint("check that the Hub is no older than this program")
	}
	return reply, nil
}
