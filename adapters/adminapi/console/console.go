// Package console serves a web console on loopback. It is a client of the admin API under the operator's own login,
// so it can do nothing that the commands cannot.
package console

import (
	"context"
	"crypto/rand"
	"errors"
	"html/template"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/internal/listen"
	"cyphers.example/scout/adapters/internal/localweb"
	"cyphers.example/scout/domain/fault"
)

const cookieName = "scout-console"

// ParseAddr reads the address to listen on, and refuses any that is not loopback.
func ParseAddr(text string) (netip.AddrPort, error) {
	addr, ok := localweb.ParseAddr(text)
	if !ok {
		return netip.AddrPort{}, fault.Usage.Errorf("the console listens only on a loopback address and port, since it acts under your login").
			Hint("run it on your own machine after `scout-hub login`, or forward its port with `ssh -L PORT:127.0.0.1:PORT HOST`")
	}
	return addr, nil
}

// Config is what the console needs.
type Config struct {
	// Connect is called again after a failure, so that a restarted Hub or a new login is found.
	Connect func() (*client.Client, error)
	// LogInAgain says what to do once the session has ended.
	LogInAgain string
	// Announce gets the URL that lets one browser in, and a new one each time that it is used.
	Announce func(url string, first bool) error
}

// console is one run, with its secrets.
//
// A browser sends a cookie to every port of a host, so any local user's server could collect one for "/". The pages
// therefore lie under a random path, and the cookie is good only there. Neither is enough without the other.
type console struct {
	Config
	origin, root, cookie string
	pages                *template.Template
	routes               *http.ServeMux
	hub                  connection
	tasks                tasks

	mu   sync.Mutex
	code string
}

// Serve serves until ctx ends.
func Serve(ctx context.Context, addr netip.AddrPort, config Config) error {
	listener, err := net.Listen("tcp", addr.String())
	if err != nil {
		return fault.LocalState.Errorf("cannot serve the console: %w", err).Hint("is another one running? choose a port with --console-addr")
	}
	c := &console{
		Config: config, origin: "http://" + listener.Addr().String(), root: "/" + strings.ToLower(rand.Text()[:16]) + "/", cookie: rand.Text(),
		hub: connection{connect: config.Connect}, tasks: tasks{ctx: ctx},
	}
	c.pages, c.routes = parsePages(c.root), c.newRoutes()
	if err := c.announce(true); err != nil {
		return errors.Join(err, listener.Close())
	}
	return listen.Server{Handler: c, MaxBody: 64 << 10}.ServePlain(ctx, listener)
}

func (c *console) announce(first bool) error {
	c.code = rand.Text()
	return c.Announce(c.origin+c.root+"?code="+c.code, first)
}

func (c *console) newRoutes() *http.ServeMux {
	routes := http.NewServeMux()
	for pattern, serve := range map[string]func(*visit) (page, error){
		"GET /{$}":              overviewPage,
		"GET /hosts":            hostsPage,
		"GET /hosts/{id}":       hostPage,
		"GET /add":              addPage,
		"POST /add":             createToken,
		"GET /add/{task}":       arrivalsPage,
		"GET /workloads":        workloadsPage,
		"GET /workloads/{name}": workloadPage,
		"GET /requests":         requestsPage,
		"GET /keys":             keysPage,
		"GET /audit":            auditPage,
		"GET /confirm":          confirmPage,
		"POST /confirm":         startAction,
		"GET /tasks/{task}":     taskPage,
		"/":                     func(*visit) (page, error) { return page{}, errNoSuchPage },
	} {
		routes.Handle(strings.Replace(pattern, "/", c.root, 1), c.handler(serve))
	}
	return routes
}

func (c *console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const usePrinted = "Open the last address that scout-hub console printed. Each lets one browser in."
	cookie, _ := r.Cookie(cookieName)
	admitted := cookie != nil && localweb.Matches(cookie.Value, c.cookie)
	switch foreign := localweb.Foreign(r); {
	case foreign != "":
		c.refuse(w, foreign, usePrinted)
	case len(r.URL.Path) < len(c.root) || !localweb.Matches(r.URL.Path[:len(c.root)], c.root):
		c.refuse(w, "The code is missing or wrong", usePrinted)
	case r.Method == http.MethodGet && r.URL.Query().Has("code") && (admitted || c.spend(r.URL.Query().Get("code"))):
		http.SetCookie(w, &http.Cookie{Name: cookieName, Value: c.cookie, Path: c.root, HttpOnly: true, SameSite: http.SameSiteLaxMode})
		http.Redirect(w, r, c.root, http.StatusSeeOther)
	case !admitted:
		c.refuse(w, "The code is missing, wrong or used", usePrinted)
	default:
		c.routes.ServeHTTP(w, r)
	}
}

func (c *console) spend(code string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !localweb.Matches(code, c.code) {
		return false
	}
	if err := c.announce(false); err != nil {
		slog.Warn("cannot print the address for another browser", "error", err)
	}
	return true
}

// refuse shows a page with no link, since the path is a secret.
func (c *console) refuse(w http.ResponseWriter, message, hint string) {
	c.render(w, http.StatusForbidden, "refusal", localweb.Problem{Message: message, Hint: hint})
}
