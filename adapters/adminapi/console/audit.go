package console

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/span"
)

const eventsPerPage = 50

// shownEvent has the name of its host, or the id of one that is gone.
type shownEvent struct {
	audit.Event
	Host string
}

// newestEvents lists them newest first.
func newestEvents(v *visit, filter wire.EventFilter) (shown []shownEvent, _ error) {
	events, err := client.Collect(v.ctx, v.hub, wire.ListEvents, filter)
	if err != nil {
		return nil, err
	}
	names := map[identity.AgentID]string{}
	for _, event := range events {
		names[event.Agent] = string(event.Agent)
	}
	agents, err := call(v, wire.FindAgents, wire.AgentIDs{IDs: slices.Collect(maps.Keys(names))})
	for _, agent := range agents {
		names[agent.ID] = cmp.Or(agent.Name, string(agent.ID))
	}
	for _, event := range slices.Backward(events) {
		shown = append(shown, shownEvent{event, names[event.Agent]})
	}
	return shown, err
}

type auditLog struct {
	Query   url.Values
	Events  []shownEvent
	Problem error
	// Older is the path of the next page, if there is one.
	Older string
}

// Newest is the path of the first page, which may follow.
func (a auditLog) Newest(follow bool) string {
	query := maps.Clone(a.Query)
	query.Del("before")
	if query.Del("follow"); follow {
		query.Set("follow", "1")
	}
	return withQuery("audit", query)
}

func auditPage(v *visit) (page, error) {
	shown := auditLog{Query: givenQuery(v)}
	answer := page{Template: "audit", Title: "Audit log", Section: "audit"}
	filter, err := eventFilter(shown.Query)
	if err == nil {
		shown.Events, err = newestEvents(v, filter)
	}
	if fault.KindOf(err) == fault.Usage {
		shown.Problem, answer.Status, err = err, http.StatusBadRequest, nil
	}
	if len(shown.Events) > eventsPerPage {
		shown.Events = shown.Events[:eventsPerPage]
		older := maps.Clone(shown.Query)
		older.Del("follow")
		older.Set("before", strconv.FormatInt(int64(shown.Events[eventsPerPage-1].ID), 10))
		shown.Older = withQuery("audit", older)
	}
	if answer.Data = shown; shown.Query.Has("follow") && shown.Problem == nil {
		answer.Refresh = 1
	}
	return answer, err
}

func eventFilter(query url.Values) (wire.EventFilter, error) {
	filter := wire.EventFilter{
		Agent: query.Get("agent"), Actor: audit.Actor(query.Get("actor")), Action: audit.Action(query.Get("action")),
		After: new(audit.ID), Limit: eventsPerPage + 1,
	}
	before, _ := strconv.ParseInt(query.Get("before"), 10, 64) // without one, it is the first page
	if filter.Before = audit.ID(before); !query.Has("within") {
		return filter, nil
	}
	within, err := span.Parse(query.Get("within"))
	filter.Since = time.Now().Add(-within.Duration())
	return filter, err
}
