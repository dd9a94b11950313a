package console

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/domain/fault"
)

const (
	// answerTimeout is how long the Hub has to say who is logged in, and pageTimeout for all of a page.
	answerTimeout = 8 * time.Second
	pageTimeout   = 45 * time.Second
)

// connection keeps one client until it fails.
type connection struct {
	connect func() (*client.Client, error)

	mu      sync.Mutex
	current *client.Client
	// opening is closed when the attempt in progress ends, with failure as its result.
	opening chan struct{}
	failure error
}

// get shares one attempt between all who wait, since it may take long while the Hub is frozen.
func (c *connection) get(ctx context.Context) (*client.Client, error) {
	c.mu.Lock()
	if c.current == nil && c.opening == nil {
		c.opening = make(chan struct{})
		go c.open()
	}
	opening := c.opening
	c.mu.Unlock()
	if opening != nil {
		select {
		case <-opening:
		case <-ctx.Done():
			return nil, errNoAnswer
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil {
		return nil, cmp.Or[error](c.failure, errNoAnswer)
	}
	return c.current, nil
}

func (c *connection) open() {
	hub, err := c.connect()
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.opening)
	c.current, c.failure, c.opening = hub, err, nil
}

func (c *connection) drop(failed *client.Client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == failed {
		c.current = nil
	}
	failed.Close()
}

var (
	errNoAnswer   = fault.Unreachable.Errorf("it gave no answer in time")
	errNoSuchPage = fault.Usage.Errorf("there is no such page").Code(fault.NotFound).Hint("choose one above")
)

// visit is one request of a browser that was let in.
type visit struct {
	*http.Request
	ctx     context.Context
	console *console
	hub     *client.Client
	Me      auth.Caller
}

// logIn tries a second client, since the first may be from before a restart or a new login.
func (v *visit) logIn() (err error) {
	ctx, cancel := context.WithTimeout(v.ctx, answerTimeout)
	defer cancel()
	for range 2 {
		if v.hub, err = v.console.hub.get(ctx); err != nil {
			return err
		}
		if v.Me, err = client.Call(ctx, v.hub, wire.ShowCaller, wire.None{}); err == nil {
			return nil
		}
		v.console.hub.drop(v.hub)
		if ctx.Err() != nil {
			return errNoAnswer
		}
	}
	return err
}

// These say which buttons a role gets. The Hub decides on each request all the same.

func (v *visit) CanRead() bool         { return auth.ReadFleet.Allows(v.Me.Role) }
func (v *visit) CanManageTokens() bool { return auth.ManageTokens.Allows(v.Me.Role) }
func (v *visit) IsAdmin() bool         { return auth.Administer.Allows(v.Me.Role) }

func call[In, Out any](v *visit, route wire.Call[In, Out], in In) (Out, error) {
	return client.Call(v.ctx, v.hub, route, in)
}

// section is a tab of the navigation.
type section string

// page is what a handler answers with: a template and its data, or else where to go.
type page struct {
	Template, Title string
	Section         section
	// Data's type is the template's own.
	Data any
	// Refresh is the seconds after which the browser fetches the page's live part again. With 0 it does not.
	Refresh  int
	Status   int
	Redirect string
}

// frame is what the layout gets.
type frame struct {
	page
	*visit
	HubURL string
}

func (c *console) handler(serve func(*visit) (page, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), pageTimeout)
		defer cancel()
		v := &visit{Request: r, ctx: ctx, console: c}
		var answer page
		err := v.logIn()
		if err == nil {
			answer, err = serve(v)
		}
		if err != nil {
			answer = c.errorPage(err, r)
		}
		if answer.Redirect != "" {
			http.Redirect(w, r, c.root+answer.Redirect, http.StatusSeeOther)
			return
		}
		shown := frame{page: answer, visit: v}
		if v.hub != nil {
			shown.HubURL = v.hub.URL()
		}
		c.render(w, cmp.Or(answer.Status, http.StatusOK), answer.Template, shown)
	})
}

// failure is an error as a whole page.
type failure struct{ Message, Hint, Retry string }

func (c *console) errorPage(err error, r *http.Request) page {
	shown := failure{Message: err.Error(), Hint: fault.HintOf(err)}
	answer := page{Template: "failure", Title: "That did not work", Status: http.StatusBadRequest}
	switch kind, code := fault.KindOf(err), fault.CodeOf(err); {
	case code == fault.Unauthenticated:
		answer.Title, answer.Status, answer.Refresh = "Your session has ended", http.StatusUnauthorized, 3
		shown = failure{Message: "it has expired, you have logged out, or your user has changed", Hint: c.LogInAgain}
	case code == fault.Forbidden:
		answer.Title, answer.Status, shown.Hint = "Your role does not allow that", http.StatusForbidden, "ask an admin"
	case code == fault.NotFound:
		answer.Title, answer.Status = "Not found", http.StatusNotFound
	case kind == fault.Trust:
		answer.Title, answer.Status, answer.Refresh = "The server is not trusted as your Hub", http.StatusBadGateway, 3
	case kind != fault.Usage && kind != fault.Denied:
		answer.Title, answer.Status, answer.Refresh = "The Hub is away", http.StatusServiceUnavailable, 3
		shown.Hint = cmp.Or(shown.Hint, "check that `scout-hub serve` runs, and that this machine can reach it")
	}
	if answer.Refresh > 0 {
		if shown.Retry = "This page tries again by itself."; r.Method != http.MethodGet {
			answer.Refresh, shown.Retry = 0, "Nothing was changed. Afterwards, reload this page to try again."
		}
	}
	answer.Data = shown
	return answer
}

func (c *console) render(w http.ResponseWriter, status int, name string, data any) {
	var body bytes.Buffer
	if err := c.pages.ExecuteTemplate(&body, name, data); err != nil {
		slog.Error("cannot make a page of the console", "page", name, "error", err)
		http.Error(w, "The console could not make this page. Its log has the cause.", http.StatusInternalServerError)
		return
	}
	look.SetHeaders(w)
	w.WriteHeader(status)
	_, _ = body.WriteTo(w) // the browser may have left
}
