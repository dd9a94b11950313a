package fleet

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/span"
)

const (
	// DefaultTimeout is how long an agent has to answer a command that sets no timeout.
	DefaultTimeout = 30 * time.Second
	maxTimeout     = time.Hour
	// maxInFlight is how many agents run one command at a time. It also paces a fleet's rotation.
	maxInFlight = 128
)

// CommandRequest is a command for one agent, for those that match a segment and labels, or for all.
type CommandRequest struct {
	Name    message.CommandName `json:"command"`
	Agent   string              `json:"agent,omitempty"`
	Segment identity.Segment    `json:"segment,omitempty"`
	Labels  identity.Labels     `json:"labels,omitempty"`
	All     bool                `json:"all,omitempty"`
	// Timeout applies to each agent, from when its command is sent.
	Timeout span.Span `json:"timeout,omitzero"`
}

// CommandStatus is how a command ended for one agent.
type CommandStatus string

// The statuses.
const (
	Done     CommandStatus = "ok"
	Failed   CommandStatus = "failed"
	NoAnswer CommandStatus = "no_answer"
)

// Outcome is one agent's result of a command.
type Outcome struct {
	Agent   identity.AgentID `json:"agent_id"`
	Name    string           `json:"name"`
	Verdict CommandStatus    `json:"outcome"`
	message.Result
	// Of is how many agents the command is for.
	Of int `json:"of"`
}

type target struct {
	id   identity.AgentID
	name string
}

// Command runs a command, and yields each agent's outcome as it arrives.
func (s *Service) Command(ctx context.Context, by audit.Origin, request CommandRequest) iter.Seq2[Outcome, error] {
	return func(yield func(Outcome, error) bool) {
		targets, err := s.targets(ctx, request)
		if err == nil {
			err = s.auditCommand(ctx, by, request, targets)
		}
		if err != nil {
			yield(Outcome{}, err)
			return
		}
		var dispatcher sync.WaitGroup
		defer dispatcher.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		outcomes := make(chan Outcome, maxInFlight)
		dispatcher.Go(func() { s.dispatch(ctx, request, targets, outcomes) })
		for outcome := range outcomes {
			if !yield(outcome, nil) {
				return
			}
		}
		if ctx.Err() != nil {
			yield(Outcome{}, ctx.Err())
		}
	}
}

// Check refuses an unclear request. One that selects no agent never means all agents.
func (r CommandRequest) Check() error {
	if _, err := message.ParseCommandName(string(r.Name)); err != nil {
		return err
	}
	if r.Timeout.Duration() > maxTimeout {
		return fault.Usage.Errorf("a timeout of %s is too long", r.Timeout).Code(fault.Malformed).Hint("use at most %s", span.Span(maxTimeout))
	}
	ways := []bool{r.Agent != "", r.Segment != "" || len(r.Labels) > 0, r.All}
	if len(slices.DeleteFunc(ways, func(used bool) bool { return !used })) != 1 {
		return fault.Usage.Errorf("it is not clear which agents are meant").Code(fault.Malformed).
			Hint("give one of: an agent; --segment and --label; --all")
	}
	return nil
}

func (s *Service) targets(ctx context.Context, request CommandRequest) (targets []target, err error) {
	if err := request.Check(); err != nil {
		return nil, err
	}
	if request.Agent != "" {
		entry, err := s.Resolve(ctx, request.Agent)
		if err == nil && entry.IsRevoked() {
			err = fault.Usage.Errorf("the agent %s was revoked", entry.ID).Code(fault.Conflict).Hint("a revoked agent cannot connect")
		}
		return []target{{entry.ID, entry.Name}}, err
	}
	for entry, err := range s.entries(ctx, Filter{Segment: request.Segment, Labels: request.Labels}) {
		if err != nil {
			return nil, err
		}
		if !entry.IsRevoked() {
			targets = append(targets, target{entry.ID, entry.Name})
		}
	}
	if len(targets) == 0 {
		return nil, fault.Usage.Errorf("no agent matches").Code(fault.NotFound).Hint("`scout-hub agent list` shows segments and labels")
	}
	return targets, nil
}

// auditCommand runs before the first send, so that no command runs unaudited.
func (s *Service) auditCommand(ctx context.Context, by audit.Origin, request CommandRequest, targets []target) error {
	event := by.Did("agent.command", s.Now(), "%s", request.Name)
	for batch := range slices.Chunk(targets, batchSize) {
		var events []audit.Event
		for _, to := range batch {
			events = append(events, event.About(to.id))
		}
		if err := s.Store.Record(ctx, events...); err != nil {
			return err
		}
	}
	return nil
}

// dispatch sends to the connected agents first, and to the others as they connect. The others share one timeout,
// so any number of hosts that are off delays the command only once.
func (s *Service) dispatch(ctx context.Context, request CommandRequest, absent []target, outcomes chan<- Outcome) {
	defer close(outcomes)
	total, timeout := len(absent), cmp.Or(request.Timeout.Duration(), DefaultTimeout)
	emit := func(to target, result message.Result, answered bool) {
		if ctx.Err() != nil {
			return
		}
		select {
		case outcomes <- Outcome{Agent: to.id, Name: to.name, Verdict: statusOf(result, answered), Result: result, Of: total}:
		case <-ctx.Done():
		}
	}
	var group errgroup.Group
	group.SetLimit(maxInFlight)
	sendToConnected := func(allowed func() time.Duration) {
		absent = slices.DeleteFunc(absent, func(to target) bool {
			if !s.Bus.Connected(to.id) {
				return false
			}
			group.Go(func() error {
				result, answered := s.sendCommand(ctx, to.id, request.Name, allowed())
				emit(to, result, answered)
				return nil
			})
			return true
		})
	}
	sendToConnected(func() time.Duration { return timeout })
	for end := time.Now().Add(timeout); len(absent) > 0 && ctx.Err() == nil && time.Now().Before(end); {
		time.Sleep(min(firstResend, time.Until(end)))
		sendToConnected(func() time.Duration { return time.Until(end) })
	}
	for _, to := range absent {
		emit(to, message.Result{Error: "not connected"}, false)
	}
	_ = group.Wait() // none fails
}

func statusOf(result message.Result, answered bool) CommandStatus {
	switch {
	case !answered:
		return NoAnswer
	case result.Error != "":
		return Failed
	}
	return Done
}
