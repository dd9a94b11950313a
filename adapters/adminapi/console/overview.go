package console

import (
	"fmt"
	"slices"
	"time"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/span"
)

// view is a set of hosts that the overview counts, and the list of hosts can show.
type view struct {
	Key, Title, Meaning string
	// Tone is the colour of a count above 0.
	Tone   string
	filter fleet.Filter
}

func concernView(concern fleet.Concern, title, meaning, tone string) view {
	return view{string(concern), title, meaning, tone, fleet.Filter{Concern: concern}}
}

var views = []view{
	{"attention", "Need attention", "", "warn", fleet.Filter{Attention: true}},
	{"connected", "Connected", "to a Hub right now", "good", fleet.Filter{Connected: true}},
	{"offline", "Offline", "", "", fleet.Filter{Offline: true}},
	concernView(fleet.Silent, "Silent", "missed five heartbeats", "warn"),
	concernView(fleet.Overdue, "Overdue", "should have rotated", "warn"),
	concernView(fleet.Flagged, "Flagged", "as a clone, or misbehaving", "bad"),
	concernView(fleet.Warned, "Warned", "report a problem", "warn"),
	concernView(fleet.Waiting, "Waiting", "for you to let them back", "warn"),
	concernView(fleet.Expired, "Expired", "certificate has ended", "bad"),
	concernView(fleet.Stranded, "Stranded", "need a recovery token", "bad"),
	{"revoked", "Revoked", "", "", fleet.Filter{Status: lineage.StatusRevoked}},
}

type overview struct {
	wire.Overview
	Tiles []tile
	// Few are the first of the hosts that need attention.
	Few         []fleet.Agent
	Bars        []bar
	Axis        []string
	Tallest     int
	HubWarnings int
}

type tile struct {
	view
	Count int
}

// bar is one period of the chart. Its measures are percentages.
type bar struct {
	Title, Within string
	X, Y, Height  float64
}

// Grave reports whether some host is in a state that will not pass by itself.
func (o overview) Grave() bool {
	return slices.ContainsFunc(o.Tiles, func(t tile) bool { return t.Tone == "bad" && t.Count > 0 })
}

func overviewPage(v *visit) (page, error) {
	if !v.CanRead() {
		return page{Redirect: "add"}, nil
	}
	answer, err := call(v, wire.ShowOverview, wire.None{})
	shown := overview{Overview: answer}
	for _, view := range views {
		if view.filter.Connected {
			shown.Tiles = append(shown.Tiles, tile{view, answer.Connected})
		} else if view.filter.Concern != "" {
			shown.Tiles = append(shown.Tiles, tile{view, answer.Concerns[view.filter.Concern]})
		}
	}
	for _, hub := range answer.Hubs {
		shown.HubWarnings += len(hub.Warnings)
	}
	if answer.Attention > 0 {
		var few fleet.Page
		few, err = call(v, wire.PageAgents, fleet.PageRequest{Filter: fleet.Filter{Attention: true, Sort: fleet.ByExpiry}, Limit: 5})
		shown.Few = few.Agents
	}
	shown.chart(time.Now())
	return page{Template: "overview", Title: "Overview", Section: "overview", Data: shown, Refresh: 5}, err
}

func (o *overview) chart(now time.Time) {
	if len(o.Expiry) == 0 {
		return
	}
	layout := "2 Jan 15:04"
	if o.Expiry[0].Until.Sub(o.Expiry[0].From) >= span.Day {
		layout = "2 Jan 2006"
	}
	for _, period := range o.Expiry {
		o.Tallest = max(o.Tallest, period.Agents)
	}
	for i, period := range o.Expiry {
		if i%(len(o.Expiry)/4) == 0 {
			o.Axis = append(o.Axis, period.From.Format(layout))
		}
		if period.Agents == 0 {
			continue
		}
		// One host among thousands still shows.
		height := max(100*float64(period.Agents)/float64(o.Tallest), 2)
		o.Bars = append(o.Bars, bar{
			Title:  fmt.Sprintf("%s from %s to %s UTC", counted(period.Agents, "certificate"), period.From.Format(layout), period.Until.Format(layout)),
			Within: span.Span(max(period.Until.Sub(now), 0).Truncate(time.Hour) + time.Hour).String(),
			X:      100 * float64(i) / float64(len(o.Expiry)), Y: 100 - height, Height: height,
		})
	}
}
