// Package wire describes the admin API's routes once, with their types, so that the
// server and the client cannot disagree. Each area's routes are in a file of their own.
//
// A route's input is a struct: the query of a GET, and the JSON body of a POST.
// Paths hold no parameters, so no name that a host chose can change which route is meant.
package wire

import (
	"net/http"
	"slices"

	"cyphers.example/scout/domain/account"
)

// Endpoint is where a route is, and who may call it.
type Endpoint struct {
	Method, Path string
	// Roles may call it, besides admins.
	Roles []account.Role
}

// Get is an endpoint that changes nothing, for admins and the given roles.
func Get(path string, roles ...account.Role) Endpoint { return Endpoint{http.MethodGet, path, roles} }

// post is an endpoint that acts, for admins and the given roles.
func post(path string, roles ...account.Role) Endpoint { return Endpoint{http.MethodPost, path, roles} }

// Allows reports whether a role may call the endpoint.
func (e Endpoint) Allows(role account.Role) bool {
	return role == account.Admin || slices.Contains(e.Roles, role)
}

func (e Endpoint) String() string { return e.Method + " " + e.Path }

// Call is a route that answers with one JSON value:
//
//	var AddUser = Call[NewUser, account.User](post("/v1/users"))
type Call[In, Out any] Endpoint

// Stream is a route that answers with any number of JSON values, one a line. If it fails
// midway, the reply is cut off without its last chunk, which any HTTP client reports.
type Stream[In, Item any] Endpoint

// Download is a route that answers with bytes, and fails midway as a Stream does.
type Download[In any] Endpoint

// None is the input or output of a route that has none.
type None struct{}

// WhoAmI answers with the caller's own login.
var WhoAmI = Call[None, account.Login](Get("/v1/whoami", account.Viewer, account.Enroller))
