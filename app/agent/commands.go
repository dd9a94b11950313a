package agent

import (
	"context"
	"encoding/json"
	"maps"
	"sync"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
)

const (
	maxRemembered = 10_000
	// lateRepeat is how long past its deadline a command is remembered, for a repeat that was held up.
	lateRepeat = time.Minute
)

// commands remembers what the Hub has asked, so that a repeat is answered and not run again.
type commands struct {
	mu      sync.Mutex
	seen    map[message.CommandID]*errand
	stopped bool
	working sync.WaitGroup
	// pruneAt is the Uptime at which seen is next searched for what can be forgotten.
	pruneAt time.Duration
}

type errand struct {
	forgetAt time.Duration
	// result is nil while the command runs.
	result *message.Result
	unsent bool
}

// obey starts a command, or answers its repeat. It does not block.
func (a *Agent) obey(ctx context.Context, command message.Command) {
	remaining := command.Remaining.Duration()
	if remaining == 0 {
		remaining = command.Deadline.Sub(a.cfg.Now())
	}
	c, uptime := &a.commands, a.cfg.Uptime()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.prune(uptime)
	switch known := c.seen[command.ID]; {
	case known != nil:
		a.deliver(command.ID, known)
	case c.stopped || remaining <= 0:
	case len(c.seen) >= maxRemembered: // left unanswered, so the Hub sends it again
		a.cfg.Log.Debug("too many commands at once", "id", command.ID)
	default:
		e := &errand{forgetAt: uptime + remaining + lateRepeat}
		c.seen[command.ID] = e
		c.working.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, remaining)
			defer cancel()
			result := resultOf(a.execute(ctx, command))
			c.mu.Lock()
			defer c.mu.Unlock()
			e.result = &result
			a.deliver(command.ID, e)
		})
	}
}

// deliver needs the lock.
func (a *Agent) deliver(id message.CommandID, e *errand) {
	if e.result != nil {
		s, _ := a.uplink.get()
		e.unsent = s == nil || s.Answer(id, *e.result) != nil
	}
}

// resendResults sends those that found no connection, as a rotation's may.
func (a *Agent) resendResults() {
	a.commands.mu.Lock()
	defer a.commands.mu.Unlock()
	for id, e := range a.commands.seen {
		if e.unsent {
			a.deliver(id, e)
		}
	}
}

func (c *commands) prune(uptime time.Duration) {
	if c.seen == nil {
		c.seen = map[message.CommandID]*errand{}
	}
	if uptime >= c.pruneAt {
		maps.DeleteFunc(c.seen, func(_ message.CommandID, e *errand) bool { return e.result != nil && uptime >= e.forgetAt })
		c.pruneAt = uptime + time.Second
	}
}

func (c *commands) stop() {
	c.mu.Lock()
	c.stopped = true
	c.mu.Unlock()
	c.working.Wait()
}

func (a *Agent) execute(ctx context.Context, command message.Command) (json.RawMessage, error) {
	a.cfg.Log.Info("running the Hub's command", "name", command.Name, "id", command.ID)
	switch {
	case command.Name == message.Ping:
		return json.RawMessage(`"pong"`), nil
	case command.Name == message.Status:
		return json.Marshal(a.Status())
	case command.Name == message.Rotate:
		if err := a.Rotate(ctx, ""); err != nil {
			a.stopOnRejectedPIN(err)
			return nil, err
		}
		return json.Marshal(a.Status())
	case command.Name == message.Doctor && a.cfg.Doctor != nil:
		return a.cfg.Doctor(ctx, a)
	}
	return nil, fault.Usage.Errorf("this Scout has no command %.80q", command.Name).Hint("upgrade scout on the host")
}

func resultOf(output json.RawMessage, err error) message.Result {
	result := message.Result{Output: output}
	if err != nil {
		result.Error, result.Hint = err.Error(), fault.HintOf(err)
	}
	if encoded, err := json.Marshal(result); err != nil || len(encoded) > message.MaxSize {
		return message.Result{Error: "the result is not JSON of at most 256 KiB", Hint: "run the command on the host"}
	}
	return result
}
