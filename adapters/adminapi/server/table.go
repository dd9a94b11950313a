package server

import (
	"context"
	"mime"
	"net/http"
	"net/netip"
	"strings"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/adapters/internal/listen"
	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
)

type caller = auth.Caller

type route struct {
	wire.Endpoint
	serve func(http.ResponseWriter, *http.Request, caller) error
}

type table struct {
	auth   *auth.Service
	routes map[string]route
	origin http.CrossOriginProtection
	// serving ends when the Hub stops.
	serving context.Context
}

func newTable(auth *auth.Service) *table {
	return &table{auth: auth, routes: map[string]route{}, serving: context.Background()}
}

// call adds a route that answers with one value.
func call[In, Out any](t *table, at wire.Call[In, Out], handle func(context.Context, caller, In) (Out, error)) {
	add(t, wire.Endpoint(at), func(w http.ResponseWriter, r *http.Request, who caller, in In) error {
		out, err := handle(r.Context(), who, in)
		if err == nil {
			problem.Reply(w, r, out)
		}
		return err
	})
}

func add[In any](t *table, at wire.Endpoint, serve func(http.ResponseWriter, *http.Request, caller, In) error) {
	if _, taken := t.routes[at.String()]; taken {
		panic("two routes at " + at.String())
	}
	t.routes[at.String()] = route{at, func(w http.ResponseWriter, r *http.Request, who caller) error {
		in, err := input[In](r)
		if err != nil {
			return err
		}
		return serve(w, r, who, in)
	}}
}

func input[In any](r *http.Request) (none In, err error) {
	if r.Method == http.MethodGet {
		return wire.DecodeQuery[In](r.URL.RawQuery)
	}
	// An HTML form cannot send this type, so a page cannot use a password that the browser remembers.
	if media, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); media != "application/json" {
		return none, fault.Usage.Errorf("the request is not marked as JSON").Hint("send Content-Type: application/json")
	}
	if r.URL.RawQuery != "" {
		return none, fault.Usage.Errorf("a POST takes no query").Hint("put its input in the JSON body")
	}
	return problem.DecodeRequest[In](r, bodyLimit(r), problem.Strict)
}

func (t *table) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := t.dispatch(w, r)
	if err == nil {
		return
	}
	if fault.CodeOf(err) == fault.Unauthenticated {
		w.Header().Set("WWW-Authenticate", `Basic realm="scout-hub", charset="UTF-8"`)
	}
	problem.Write(w, r, err)
}

func (t *table) dispatch(w http.ResponseWriter, r *http.Request) error {
	if err := t.origin.Check(r); err != nil {
		return fault.Denied.Errorf("a page from another site cannot use the admin API").Hint("use `scout-hub` or curl")
	}
	route, known := t.routes[r.Method+" "+r.URL.Path]
	who, err := t.logIn(r, route.Permission)
	if err != nil && route.String() == wire.Endpoint(wire.EndSession).String() {
		return t.auth.EndRefusedSession(r.Context(), who, err)
	} else if err != nil {
		return err
	}
	if !known {
		return fault.Usage.Errorf("the admin API has no route %.10s %.80q", r.Method, r.URL.Path).Code(fault.NotFound).
			Hint("check the method and the path; a newer client needs a newer Hub")
	}
	if err := t.auth.Authorize(who.Origin, who.Role, route.Permission, route.String()); err != nil {
		return err
	}
	return route.serve(w, r, who)
}

// logIn uses the connection's address, never an HTTP forwarding header.
func (t *table) logIn(r *http.Request, need auth.Permission) (caller, error) {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // the zero address is not loopback
	from := peer.Addr().Unmap()
	if need == auth.Anyone {
		return caller{Origin: audit.Origin{Addr: from}}, nil
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return t.auth.BySession(r.Context(), account.SessionToken(strings.TrimSpace(token)), from)
	}
	name, password, given := r.BasicAuth()
	if !given {
		return caller{}, fault.Denied.Errorf("the admin API needs a login").Code(fault.Unauthenticated).
			Hint("send a user name and password by HTTP Basic, or a session as a bearer token; `scout-hub user add` on the Hub's host makes a user")
	}
	return t.auth.ByPassword(auth.WithProxied(r.Context(), listen.ProxiedRequest(r)), name, password, from)
}
