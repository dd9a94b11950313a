package console

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"time"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
)

const (
	maxTasks    = 100
	taskTimeout = 5 * time.Minute
)

// result is what an action did to one host, or to something else.
type result struct {
	Agent identity.AgentID
	Name  string
	// Done says what happened, unless it failed.
	Done      string
	Err       error
	Token     *enrollment.CreatedToken
	Diagnosis *message.Diagnosis
}

// task is the work for one submitted form. It goes on if the browser leaves.
type task struct {
	id     string
	action action
	of     int
	ended  chan struct{}

	mu      sync.Mutex
	results []result
}

func (t *task) add(r result) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.results = append(t.results, r)
}

// progress is a task so far.
type progress struct {
	Action     action
	Results    []result
	Of, Failed int
	Running    bool
}

func (t *task) progress() progress {
	p := progress{Action: t.action, Of: t.of, Running: true}
	select {
	case <-t.ended:
		p.Running = false
	default:
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	p.Results = slices.Clone(t.results)
	for _, r := range p.Results {
		if r.Err != nil {
			p.Failed++
		}
	}
	return p
}

// tasks are the latest ones, by which a second click or a reload shows the result and repeats nothing.
type tasks struct {
	ctx context.Context

	mu     sync.Mutex
	latest []*task
}

// start runs work, unless this very form was sent before and did not fail altogether. Each form has a random field.
func (s *tasks) start(form url.Values, action action, of int, work func(context.Context, *task)) *task {
	id := fmt.Sprintf("%.8x", sha256.Sum256([]byte(form.Encode())))
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.latest, func(t *task) bool { return t.id == id }); i >= 0 {
		if p := s.latest[i].progress(); p.Running || p.Failed < p.Of {
			return s.latest[i]
		}
		s.latest = slices.Delete(s.latest, i, i+1)
	}
	t := &task{id: id, action: action, of: of, ended: make(chan struct{})}
	if s.latest = append(s.latest, t); len(s.latest) > maxTasks {
		s.latest = slices.Delete(s.latest, 0, 1)
	}
	go func() {
		defer close(t.ended)
		ctx, cancel := context.WithTimeout(s.ctx, taskTimeout)
		defer cancel()
		work(ctx, t)
	}()
	return t
}

func (s *tasks) find(id string) (progress, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.latest, func(t *task) bool { return t.id == id }); i >= 0 {
		return s.latest[i].progress(), nil
	}
	return progress{}, fault.Usage.Errorf("the console no longer has this result").Code(fault.NotFound).Hint("the audit log says what was done")
}

// await returns once the task has ended, or after a time.
func (t *task) await(ctx context.Context, patience time.Duration) {
	select {
	case <-t.ended:
	case <-ctx.Done():
	case <-time.After(patience):
	}
}

func taskPage(v *visit) (page, error) {
	shown, err := v.console.tasks.find(v.PathValue("task"))
	answer := page{Template: "task", Title: shown.Action.Title, Section: shown.Action.Section, Data: shown}
	if shown.Running {
		answer.Refresh = 1
	}
	return answer, err
}
