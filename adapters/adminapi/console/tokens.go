package console

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/span"
)

const (
	maxShownTokens   = 50
	maxShownArrivals = 20
)

type addHosts struct {
	Form    url.Values
	Problem error
	// Tokens are the newest of the Valid ones.
	Tokens []lineage.TokenRecord
	Valid  int
}

func addPage(v *visit) (page, error) { return addHosts{Form: url.Values{"uses": {"1"}}}.page(v) }

func (a addHosts) page(v *visit) (page, error) {
	for token, err := range client.Stream(v.ctx, v.hub, wire.ListTokens, wire.None{}) {
		if err != nil {
			return page{}, err
		}
		if token.Check(time.Now()) == nil {
			a.Tokens, a.Valid = append(a.Tokens[max(len(a.Tokens)+1-maxShownTokens, 0):], token), a.Valid+1
		}
	}
	slices.Reverse(a.Tokens)
	answer := page{Template: "add", Title: "Add hosts", Section: "add", Data: a}
	if a.Problem != nil {
		answer.Status = http.StatusBadRequest
	}
	return answer, nil
}

func tokenRequest(form url.Values) (request enrollment.TokenRequest, err error) {
	field := func(name string) string { return strings.TrimSpace(form.Get(name)) }
	request.Name, request.Segment = field("name"), identity.Segment(field("segment"))
	if form.Has("require_tpm") {
		request.RequireTPM = new(true)
	}
	if request.Uses, err = strconv.Atoi(field("uses")); err != nil || request.Uses < 1 {
		return request, fault.Usage.Errorf("%.40q is not a number of hosts", field("uses")).Hint("give 1 or more")
	}
	if field("ttl") != "" {
		if request.TTL, err = span.Parse(field("ttl")); err != nil || request.TTL == 0 {
			return request, fault.Usage.Errorf("a token cannot last %.40q", field("ttl")).Hint("give a time such as 30m or 7d")
		}
	}
	request.Labels, err = parseLabels(form.Get("labels"))
	return request, err
}

func createToken(v *visit) (page, error) {
	if err := v.ParseForm(); err != nil {
		return page{}, fault.Usage.Errorf("the form did not arrive whole").Hint("go back, and try again")
	}
	request, err := tokenRequest(v.PostForm)
	if err != nil {
		return addHosts{Form: v.PostForm, Problem: err}.page(v)
	}
	started := v.console.tasks.start(v.PostForm, action{Title: "Make a token", Section: "add"}, 1, func(ctx context.Context, t *task) {
		token, err := client.Call(ctx, v.hub, wire.CreateToken, request)
		if err != nil {
			t.add(result{Name: "The token", Err: err})
			return
		}
		t.add(result{Name: string(token.ID), Done: "Token made", Token: &token})
	})
	started.await(v.ctx, answerTimeout)
	switch p := started.progress(); {
	case p.Running:
		return page{Redirect: "tasks/" + started.id}, nil
	case p.Failed > 0:
		return addHosts{Form: v.PostForm, Problem: p.Results[0].Err}.page(v)
	}
	return page{Redirect: "add/" + started.id}, nil
}

type arrivals struct {
	enrollment.CreatedToken
	// Hosts are the latest to arrive. An enroller cannot see them.
	Hosts []fleet.Agent
	Ended error
}

func arrivalsPage(v *visit) (page, error) {
	made, err := v.console.tasks.find(v.PathValue("task"))
	if err != nil || len(made.Results) == 0 || made.Results[0].Token == nil {
		return page{}, fault.Usage.Errorf("the console no longer has this token").Code(fault.NotFound).Hint("no Hub can show it again, so make another")
	}
	shown := arrivals{CreatedToken: *made.Results[0].Token}
	for token, err := range client.Stream(v.ctx, v.hub, wire.ListTokens, wire.None{}) {
		if err != nil {
			return page{}, err
		}
		if token.ID == shown.ID {
			shown.Grant = token
		}
	}
	if shown.Ended = shown.Check(time.Now()); shown.Used > 0 && v.CanRead() {
		shown.Hosts, err = arrivedWith(v, shown.Grant)
	}
	return page{Template: "arrivals", Title: "Add hosts", Section: "add", Data: shown, Refresh: 2}, err
}

// arrivedWith asks the audit log, since an agent's record does not name its token.
func arrivedWith(v *visit, token lineage.TokenRecord) ([]fleet.Agent, error) {
	const clockSkew = 5 * time.Minute // between the Hub that made the token and one that took it
	var ids []identity.AgentID
	filter := wire.EventFilter{Action: "agent.enroll", Since: token.CreatedAt.Add(-clockSkew)}
	for event, err := range client.Stream(v.ctx, v.hub, wire.ListEvents, filter) {
		if err != nil {
			return nil, err
		}
		if strings.Contains(event.Detail, "token "+string(token.ID)) && !slices.Contains(ids, event.Agent) {
			ids = append(ids[max(len(ids)+1-maxShownArrivals, 0):], event.Agent)
		}
	}
	slices.Reverse(ids)
	return call(v, wire.FindAgents, wire.AgentIDs{IDs: ids})
}
