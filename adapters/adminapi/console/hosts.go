package console

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/app/workloads"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

type hosts struct {
	fleet.Page
	Query url.Values
	Views []view
	// Problem is why the filter cannot be used.
	Problem error
}

// Narrowed reports whether a filter other than the search and the view is set.
func (h hosts) Narrowed() bool {
	return slices.ContainsFunc([]string{"segment", "label", "version", "key_store", "expiring"}, h.Query.Has)
}

// Filtered reports whether any filter is set.
func (h hosts) Filtered() bool { return h.Narrowed() || h.Query.Has("q") || h.Query.Has("show") }

// With is this list's path with one parameter changed, from the first page unless that is the cursor.
func (h hosts) With(name string, value any) string {
	query := maps.Clone(h.Query)
	query.Del("after")
	query.Set(name, fmt.Sprint(value))
	return withQuery("hosts", query)
}

// column is a heading that sorts the list.
type column struct {
	Title, Path, Class string
	Sorted             bool
}

func (h hosts) Column(title string, key fleet.SortKey, class string) column {
	return column{title, h.With("sort", key), class, cmp.Or(h.Query.Get("sort"), string(fleet.ByName)) == string(key)}
}

func (h hosts) First() int { return h.Offset + 1 }
func (h hosts) Last() int  { return h.Offset + len(h.Agents) }

// givenQuery leaves out the fields of a form that were left empty.
func givenQuery(v *visit) url.Values {
	query := url.Values{}
	for name, values := range v.URL.Query() {
		if value := strings.TrimSpace(values[0]); value != "" {
			query.Set(name, value)
		}
	}
	return query
}

func hostsPage(v *visit) (page, error) {
	shown := hosts{Query: givenQuery(v), Views: views}
	request, err := pageRequest(shown.Query)
	if err == nil {
		shown.Page, err = call(v, wire.PageAgents, request)
	}
	answer := page{Template: "hosts", Title: "Hosts", Section: "hosts"}
	if fault.KindOf(err) == fault.Usage {
		shown.Problem, answer.Status, err = err, http.StatusBadRequest, nil
	}
	answer.Data = shown
	return answer, err
}

func pageRequest(query url.Values) (request fleet.PageRequest, err error) {
	if i := slices.IndexFunc(views, func(v view) bool { return v.Key == query.Get("show") }); i >= 0 {
		request.Filter = views[i].filter
	} else if query.Has("show") {
		return request, fault.Usage.Errorf("there is no list of %.40q hosts", query.Get("show")).Hint("choose one under Show")
	}
	request.Search, request.Segment, request.After = query.Get("q"), identity.Segment(query.Get("segment")), fleet.Cursor(query.Get("after"))
	request.Version, request.KeyStore = query.Get("version"), query.Get("key_store")
	request.Sort = cmp.Or(fleet.SortKey(query.Get("sort")), fleet.ByName)
	if request.Labels, err = parseLabels(query.Get("label")); err == nil && query.Has("expiring") {
		request.Expiring, err = span.Parse(query.Get("expiring"))
		request.Expiring = max(request.Expiring, span.Span(time.Millisecond)) // 0 would be no filter
	}
	return request, err
}

// parseLabels reads key=value pairs, one a line.
func parseLabels(lines string) (labels identity.Labels, _ error) {
	for line := range strings.Lines(lines) {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		key, value, paired := strings.Cut(line, "=")
		if !paired {
			return nil, fault.Usage.Errorf("%.80q is not a label", line).Hint("write key=value")
		}
		if labels == nil {
			labels = identity.Labels{}
		}
		key = strings.TrimSpace(key)
		if _, repeated := labels[key]; repeated {
			return nil, fault.Usage.Errorf("the label %.80q is given twice", key).Hint("give each key once")
		}
		labels[key] = strings.TrimSpace(value)
	}
	return labels, labels.Check()
}

// maxShownReport keeps a page small, whatever a host sends.
const maxShownReport = 32 << 10

type host struct {
	fleet.AgentDetails
	Workloads []workloads.Holder
	Events    []shownEvent
}

// Indented is a report as people read it. Indenting could multiply a deep report's size, so a large one stays as it is.
func (host) Indented(report ports.Report) string {
	var out bytes.Buffer
	if len(report.Body) > maxShownReport || bytes.Count(report.Body, []byte("["))+bytes.Count(report.Body, []byte("{")) > 200 ||
		json.Indent(&out, report.Body, "", "  ") != nil {
		return text.PrintableLines(fmt.Sprintf("%.*s", maxShownReport, report.Body))
	}
	return text.PrintableLines(fmt.Sprintf("%.*s", 4*maxShownReport, &out))
}

// IsCut reports whether Indented leaves some of it out.
func (host) IsCut(report ports.Report) bool { return len(report.Body) > maxShownReport }

// IsAssigned reports whether a label is one that the host cannot change.
func (h host) IsAssigned(key string) bool {
	_, assigned := h.Assigned.Labels[key]
	return assigned
}

func hostPage(v *visit) (page, error) {
	id := v.PathValue("id")
	details, err := call(v, wire.ShowAgent, wire.AgentName{Agent: id})
	// The Hub also takes it as a name, which any host can give itself.
	if fault.CodeOf(err) == fault.NotFound || err == nil && string(details.ID) != id {
		err = fault.Usage.Errorf("no host has the id %.80q", id).Code(fault.NotFound).Hint("it may have been pruned; the audit log keeps its history")
	}
	if err != nil {
		return page{}, err
	}
	shown := host{AgentDetails: details}
	for _, event := range slices.Backward(details.History) {
		shown.Events = append(shown.Events, shownEvent{Event: event})
	}
	shown.Workloads, err = call(v, wire.ListAgentWorkloads, wire.AgentName{Agent: string(details.ID)})
	return page{Template: "host", Title: details.Name, Section: "hosts", Data: shown}, err
}
