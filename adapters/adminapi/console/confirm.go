package console

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
)

const (
	// maxSelected is a page of hosts, and as many as are acted on at a time.
	maxSelected = 50
	// resultWait is how long a click waits for its result, before it shows the progress.
	resultWait = 2 * time.Second
)

// confirmation names what an action will hit.
type confirmation struct {
	Action   action
	Form     url.Values
	Subjects []string
	Agents   []fleet.Agent
	Problem  error
}

func readConfirmation(v *visit) (c confirmation, _ error) {
	if err := v.ParseForm(); err != nil {
		return c, fault.Usage.Errorf("the form did not arrive whole").Hint("go back, and try again")
	}
	i := slices.IndexFunc(actions, func(a action) bool { return a.Key == v.Form.Get("do") })
	if i < 0 {
		return c, errNoSuchPage
	}
	c = confirmation{Action: actions[i], Form: v.Form, Subjects: slices.Compact(slices.Sorted(slices.Values(v.Form[actions[i].Subject])))}
	switch {
	case !c.Action.need.Allows(v.Me.Role):
		return c, fault.Denied.Errorf("%q is not for the role %s", c.Action.Title, v.Me.Role).Code(fault.Forbidden)
	case len(c.Subjects) == 0:
		return c, fault.Usage.Errorf("nothing is selected").Hint("go back, and tick at least one host")
	case len(c.Subjects) > maxSelected:
		return c, fault.Usage.Errorf("more than %d are selected", maxSelected).Hint("for more, pipe `scout-hub agent list -q` to a command")
	case c.Action.Subject != "agent":
		return c, nil
	}
	var ids wire.IDList
	for _, id := range c.Subjects {
		ids = append(ids, identity.AgentID(id))
	}
	var err error
	if c.Agents, err = call(v, wire.FindAgents, wire.AgentIDs{IDs: ids}); err == nil && !slices.EqualFunc(c.Agents, ids, func(a fleet.Agent, id identity.AgentID) bool { return a.ID == id }) {
		err = fault.Usage.Errorf("a selected host is gone").Code(fault.NotFound).Hint("go back, and select again")
	}
	slices.SortFunc(c.Agents, func(a, b fleet.Agent) int { return cmp.Compare(a.Name, b.Name) })
	return c, err
}

func (c confirmation) page() page {
	return page{Template: "confirm", Title: c.Action.Title, Section: c.Action.Section, Data: c}
}

func confirmPage(v *visit) (page, error) {
	c, err := readConfirmation(v)
	return c.page(), err
}

func startAction(v *visit) (page, error) {
	c, err := readConfirmation(v)
	if err != nil {
		return page{}, err
	}
	if c.Action.check != nil {
		if c.Problem = c.Action.check(c.Form); c.Problem != nil {
			answer := c.page()
			answer.Status = http.StatusBadRequest
			return answer, nil //nolint:nilerr // the form shows the problem
		}
	}
	started := v.console.tasks.start(c.Form, c.Action, len(c.Subjects), func(ctx context.Context, t *task) {
		var all sync.WaitGroup
		defer all.Wait()
		for _, subject := range c.Subjects {
			all.Go(func() {
				done, err := c.Action.run(ctx, v.hub, c.Form, subject)
				done.Name, done.Err = subject, err
				if i := slices.IndexFunc(c.Agents, func(a fleet.Agent) bool { return string(a.ID) == subject }); i >= 0 {
					done.Agent, done.Name = c.Agents[i].ID, c.Agents[i].Name
				}
				t.add(done)
			})
		}
	})
	started.await(v.ctx, resultWait)
	return page{Redirect: "tasks/" + started.id}, nil
}
