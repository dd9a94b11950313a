// Package setupweb serves the page on which a new Hub is set up. A private key may be
// uploaded to it, so it answers only on loopback, to whoever has the code that the Hub printed.
package setupweb

import (
	"context"
	"crypto/rand"
	"embed"
	"errors"
	"html/template"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"

	"cyphers.example/scout/adapters/internal/listen"
	"cyphers.example/scout/adapters/internal/localweb"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/fault"
)

// maxSubmission leaves room for a whole CA bundle.
const maxSubmission = 1 << 20

// ParseAddr reads the address to listen on, and refuses any that is not loopback.
func ParseAddr(text string) (netip.AddrPort, error) {
	addr, ok := localweb.ParseAddr(text)
	if !ok {
		return netip.AddrPort{}, errNotLoopback
	}
	return addr, nil
}

var errNotLoopback = fault.Usage.Errorf("the setup page listens only on a loopback address and port, since a private key may be uploaded to it").
	Hint("use 127.0.0.1:7445, and reach it from elsewhere with `ssh -L 7445:127.0.0.1:7445 HOST`; in a container use --generate")

// Page is the setup page.
type Page struct {
	// Given is what config has decided, which the page does not ask for.
	Given setup.Choice
	// These are set if config gives them.
	HasUsers, HasClusterSecret bool

	Found func(context.Context, setup.Choice) (setup.Outcome, error)
	Steps func(setup.Outcome) []Step
}

// Step is something to do once the Hub is set up, with a line to copy.
type Step struct{ ID, Title, Help, Line string }

// Serve announces the page's URL and serves it until the Hub is set up, or ctx ends.
func (p Page) Serve(ctx context.Context, addr netip.AddrPort, announce func(url string) error) (setup.Outcome, error) {
	if !addr.Addr().IsLoopback() {
		return setup.Outcome{}, errNotLoopback
	}
	listener, err := net.Listen("tcp", addr.String())
	if err != nil {
		return setup.Outcome{}, fault.LocalState.Errorf("cannot serve the setup page: %w", err).Hint("choose another port with --setup-addr")
	}
	serving, stop := context.WithCancel(ctx)
	defer stop()
	s := &session{Page: p, code: rand.Text(), stop: stop}
	if err := announce("http://" + listener.Addr().String() + "/?code=" + s.code); err != nil {
		return setup.Outcome{}, errors.Join(err, listener.Close())
	}
	err = listen.Server{Handler: s, MaxBody: maxSubmission}.ServePlain(serving, listener)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outcome == nil {
		return setup.Outcome{}, errors.Join(err, ctx.Err())
	}
	return *s.outcome, nil
}

// session is one run of the page, with its setup code.
type session struct {
	Page
	code string
	stop func()

	mu      sync.Mutex // one submission at a time
	outcome *setup.Outcome
}

func (s *session) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const usePrinted = "Open the whole address that scout-hub printed when it last started."
	switch foreign := localweb.Foreign(r); {
	case foreign != "":
		refuse(w, http.StatusForbidden, foreign, "Nothing was changed. "+usePrinted)
	case !localweb.Matches(r.URL.Query().Get("code"), s.code):
		refuse(w, http.StatusForbidden, "The setup code is missing or wrong", usePrinted+" Each start has a new code.")
	case r.URL.Path != "/":
		refuse(w, http.StatusNotFound, "There is no such page", usePrinted)
	case r.Method == http.MethodGet, r.Method == http.MethodHead:
		render(w, http.StatusOK, "form", s.blankForm())
	case r.Method == http.MethodPost:
		s.submit(w, r)
	default:
		w.Header().Set("Allow", "GET, HEAD, POST")
		refuse(w, http.StatusMethodNotAllowed, "This page is only read and submitted", usePrinted)
	}
}

func (s *session) submit(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outcome != nil {
		// After a double click, this is the reply that the browser shows.
		s.showResult(w, http.StatusConflict)
		return
	}
	// With the whole limit in memory, no uploaded key reaches a temporary file.
	if err := r.ParseMultipartForm(maxSubmission); err != nil && !errors.Is(err, http.ErrNotMultipart) {
		refuse(w, http.StatusBadRequest, "The form did not arrive whole", "Nothing was changed. Go back and submit it again.")
		return
	}
	form := s.blankForm()
	choice := form.read(r, s.Given)
	if form.Failed() {
		render(w, http.StatusBadRequest, "form", form)
		return
	}
	// A browser that leaves does not cut the setup short.
	outcome, err := s.Found(context.WithoutCancel(r.Context()), choice)
	status := http.StatusOK
	if exists, ok := errors.AsType[setup.Exists](err); ok {
		outcome, status = setup.Outcome{Pins: exists.Pins}, http.StatusConflict
	} else if err != nil {
		render(w, form.showError(err), "form", form)
		return
	}
	s.outcome = &outcome
	s.showResult(w, status)
	s.stop()
}

func (s *session) showResult(w http.ResponseWriter, status int) {
	render(w, status, "result", result{Outcome: *s.outcome, Steps: s.Steps(*s.outcome), Repeated: status != http.StatusOK})
}

var (
	//go:embed assets/*.html
	sources embed.FS
	//go:embed assets/page.css
	style string

	look  = localweb.NewLook(style, "")
	pages = template.Must(template.New("").Funcs(look.Funcs()).ParseFS(sources, "assets/*.html"))
)

type result struct {
	setup.Outcome
	Steps    []Step
	Repeated bool
}

func refuse(w http.ResponseWriter, status int, message, hint string) {
	render(w, status, "refusal", localweb.Problem{Message: message, Hint: hint})
}

func render[T *form | result | localweb.Problem](w http.ResponseWriter, status int, page string, data T) {
	look.SetHeaders(w)
	w.WriteHeader(status)
	if err := pages.ExecuteTemplate(w, page, data); err != nil {
		slog.Warn("could not send the setup page", "error", err)
	}
}
