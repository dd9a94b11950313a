package fleet

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/span"
)

const (
	// DefaultTimeout is how long an agent has to answer an order that names no timeout.
	DefaultTimeout = 30 * time.Second
	maxTimeout     = time.Hour
	// maxAsked is how many agents work on one order at a time. It also paces a fleet's rotation.
	maxAsked = 128
)

// CommandRequest is a command for one agent, for those that a segment and labels pick, or for all.
type CommandRequest struct {
	Name    message.CommandName `json:"command"`
	Agent   string              `json:"agent,omitempty"`
	Segment identity.Segment    `json:"segment,omitempty"`
	Labels  identity.Labels     `json:"labels,omitempty"`
	All     bool                `json:"all,omitempty"`
	// Timeout is for each agent, from its turn.
	Timeout span.Span `json:"timeout,omitzero"`
}

// CommandStatus is how an order ended for one agent.
type CommandStatus string

// The verdicts.
const (
	Done     CommandStatus = "ok"
	Failed   CommandStatus = "failed"
	NoAnswer CommandStatus = "no_answer"
)

// Outcome is one agent's part in an order.
type Outcome struct {
	Agent   identity.AgentID `json:"agent_id"`
	Name    string           `json:"name"`
	Verdict CommandStatus    `json:"outcome"`
	message.Result
	// Of is how many agents the order is for.
	Of int `json:"of"`
}

type target struct {
	id   identity.AgentID
	name string
}

// Command carries out an order, and yields one outcome for each agent as it comes.
func (s *Service) Command(ctx context.Context, by audit.Origin, order CommandRequest) iter.Seq2[Outcome, error] {
	return func(yield func(Outcome, error) bool) {
		targets, err := s.targets(ctx, order)
		if err == nil {
			err = s.recordOrder(ctx, by, order, targets)
		}
		if err != nil {
			yield(Outcome{}, err)
			return
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		outcomes := make(chan Outcome, maxAsked)
		go s.dispatch(ctx, order, targets, outcomes)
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

// Check refuses an order that is unclear. Above all, one that picks nothing does not mean all.
func (o CommandRequest) Check() error {
	if _, err := message.ParseCommandName(string(o.Name)); err != nil {
		return err
	}
	if o.Timeout.Duration() > maxTimeout {
		return fault.Usage.Errorf("a timeout of %s is too long", o.Timeout).Code(fault.Malformed).Hint("use at most %s", span.Span(maxTimeout))
	}
	ways := []bool{o.Agent != "", o.Segment != "" || len(o.Labels) > 0, o.All}
	if len(slices.DeleteFunc(ways, func(used bool) bool { return !used })) != 1 {
		return fault.Usage.Errorf("it is not clear which agents are meant").Code(fault.Malformed).
			Hint("give one of: an agent; --segment and --label; --all")
	}
	return nil
}

func (s *Service) targets(ctx context.Context, order CommandRequest) (targets []target, err error) {
	if err := order.Check(); err != nil {
		return nil, err
	}
	if order.Agent != "" {
		member, err := s.Resolve(ctx, order.Agent)
		if err == nil && member.IsRevoked() {
			err = fault.Usage.Errorf("the agent %s was revoked", member.ID).Code(fault.Conflict).Hint("a revoked agent cannot connect")
		}
		return []target{{member.ID, member.Name}}, err
	}
	for member, err := range s.members(ctx, Filter{Segment: order.Segment, Labels: order.Labels}) {
		if err != nil {
			return nil, err
		}
		if !member.IsRevoked() {
			targets = append(targets, target{member.ID, member.Name})
		}
	}
	if len(targets) == 0 {
		return nil, fault.Usage.Errorf("no agent matches").Code(fault.NotFound).Hint("`scout-hub agent list` shows segments and labels")
	}
	return targets, nil
}

// recordOrder comes before the first send, so that nothing runs unaudited.
func (s *Service) recordOrder(ctx context.Context, by audit.Origin, order CommandRequest, targets []target) error {
	event := by.Did("agent.command", s.Now(), "%s", order.Name)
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

// dispatch asks the connected agents first, and then the others as they turn up. Those wait
// out one timeout together, so that any number of hosts that are off costs no more than one.
func (s *Service) dispatch(ctx context.Context, order CommandRequest, absent []target, outcomes chan<- Outcome) {
	defer close(outcomes)
	total, timeout := len(absent), cmp.Or(order.Timeout.Duration(), DefaultTimeout)
	tell := func(to target, result message.Result, answered bool) {
		if ctx.Err() != nil {
			return
		}
		select {
		case outcomes <- Outcome{Agent: to.id, Name: to.name, Verdict: verdict(result, answered), Result: result, Of: total}:
		case <-ctx.Done():
		}
	}
	var asking errgroup.Group
	asking.SetLimit(maxAsked)
	askConnected := func(allowed func() time.Duration) {
		absent = slices.DeleteFunc(absent, func(to target) bool {
			if !s.Bus.Connected(to.id) {
				return false
			}
			asking.Go(func() error {
				result, answered := s.ask(ctx, to.id, order.Name, allowed())
				tell(to, result, answered)
				return nil
			})
			return true
		})
	}
	askConnected(func() time.Duration { return timeout })
	for end := time.Now().Add(timeout); len(absent) > 0 && ctx.Err() == nil && time.Now().Before(end); {
		time.Sleep(min(firstRepeat, time.Until(end)))
		askConnected(func() time.Duration { return time.Until(end) })
	}
	for _, to := range absent {
		tell(to, message.Result{Error: "not connected"}, false)
	}
	_ = asking.Wait() // none fails
}

func verdict(result message.Result, answered bool) CommandStatus {
	switch {
	case !answered:
		return NoAnswer
	case result.Error != "":
		return Failed
	}
	return Done
}
