package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
)

const (
	maxRemembered = 10_000
	// lateRepeat is how long past its deadline a command is remembered, for a repeat that is delayed.
	lateRepeat = time.Minute
)

// commands runs the Hub's commands, and remembers them so that a repeat is answered and not run again.
type commands struct {
	cfg     *Config
	conn    *watched[*brokerConn]
	execute func(context.Context, message.Command) (json.RawMessage, error)
	working sync.WaitGroup

	mu      sync.Mutex
	seen    map[message.CommandID]*pendingCommand
	stopped bool
	pruneAt time.Duration // the Uptime at which old commands are next forgotten
}

type pendingCommand struct {
	forgetAt time.Duration
	result   atomic.Pointer[message.Result] // nil while the command runs
	sent     atomic.Bool
}

// handle starts a command, or answers its repeat. It does not wait for the command.
func (c *commands) handle(ctx context.Context, command message.Command) {
	if repeated := c.start(ctx, command); repeated != nil {
		c.answer(command.ID, repeated)
	}
}

func (c *commands) start(ctx context.Context, command message.Command) (repeated *pendingCommand) {
	remaining := cmp.Or(command.Remaining.Duration(), command.Deadline.Sub(c.cfg.Now()))
	uptime := c.cfg.Uptime()
	c.mu.Lock()
	defer c.mu.Unlock()
	if uptime >= c.pruneAt {
		maps.DeleteFunc(c.seen, func(_ message.CommandID, p *pendingCommand) bool {
			return p.result.Load() != nil && uptime >= p.forgetAt
		})
		c.pruneAt = uptime + time.Second
	}
	switch repeated = c.seen[command.ID]; {
	case repeated != nil || c.stopped || remaining <= 0:
	case len(c.seen) >= maxRemembered: // left unanswered, so the Hub sends it again
		c.cfg.Log.Debug("too many commands at once", "id", command.ID)
	default:
		pending := &pendingCommand{forgetAt: uptime + remaining + lateRepeat}
		c.seen[command.ID] = pending
		c.working.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, remaining)
			defer cancel()
			pending.result.Store(new(resultOf(c.execute(ctx, command))))
			c.answer(command.ID, pending)
		})
	}
	return repeated
}

func (c *commands) answer(id message.CommandID, pending *pendingCommand) {
	if result := pending.result.Load(); result != nil {
		conn := c.conn.get()
		pending.sent.Store(conn != nil && conn.Answer(id, *result) == nil)
	}
}

// resend sends the results that found no connection, as that of a rotation may.
func (c *commands) resend() {
	c.mu.Lock()
	seen := maps.Clone(c.seen)
	c.mu.Unlock()
	for id, pending := range seen {
		if !pending.sent.Load() {
			c.answer(id, pending)
		}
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
	case command.Name == message.SyncReceipt:
		return nil, a.keeper.refresh(ctx, false)
	case command.Name == message.Status:
		return json.Marshal(a.Status())
	case command.Name == message.Rotate:
		if err := a.Rotate(ctx, ""); err != nil {
			a.keeper.monitor.stopOnRejectedPIN(err)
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
