package fleet

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/span"
)

// A reconnect loses the messages in flight, so a command is resent, with a pause that doubles up to a limit.
const (
	firstResend = 250 * time.Millisecond
	maxResend   = 2 * time.Second
)

// pendingCommand includes the agent, so that no agent can answer for another.
type pendingCommand struct {
	agent   identity.AgentID
	command message.CommandID
}

// Result hands a command's result to whoever waits for it on this Hub. It does not block.
func (s *Service) Result(agent identity.AgentID, command message.CommandID, body []byte) {
	if waiter, ok := s.pending.LoadAndDelete(pendingCommand{agent, command}); ok {
		waiter.(chan []byte) <- body
	}
}

// sendCommand sends a command until its result comes, and reports whether it came in time.
func (s *Service) sendCommand(ctx context.Context, agent identity.AgentID, name message.CommandName, timeout time.Duration) (message.Result, bool) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	end, _ := ctx.Deadline()
	command := message.Command{ID: message.CommandID(rand.Text()), Name: name, Deadline: s.Now().Add(timeout)}
	result := make(chan []byte, 1)
	s.pending.Store(pendingCommand{agent, command.ID}, result)
	defer s.pending.Delete(pendingCommand{agent, command.ID})
	for pause := firstResend; ctx.Err() == nil; pause = min(2*pause, maxResend) {
		command.Remaining = span.Span(max(time.Until(end), time.Millisecond))
		if err := s.Bus.Send(agent, command); err != nil {
			slog.Debug("cannot send a command yet", "agent", agent, "error", err)
		}
		select {
		case body := <-result:
			if s.revokedMeanwhile(ctx, agent) {
				return message.Result{Error: errRevoked.Error()}, false
			}
			return parseResult(body), true
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
	return message.Result{}, false
}

// revokedMeanwhile is false if the database does not answer at once, since the agent was not revoked when its
// command began.
func (s *Service) revokedMeanwhile(ctx context.Context, agent identity.AgentID) bool {
	ctx, cancel := context.WithTimeout(ctx, maxResend)
	defer cancel()
	revoked, _ := s.revokedAmong(ctx, agent)
	return len(revoked) > 0
}

func parseResult(body []byte) (result message.Result) {
	err := checkJSON("it", body)
	if err == nil {
		err = json.Unmarshal(body, &result)
	}
	if err != nil {
		return message.Result{Error: "the host's answer is malformed: " + clip(err.Error(), maxSentence), Hint: "run `scout doctor` on the host"}
	}
	return result
}
