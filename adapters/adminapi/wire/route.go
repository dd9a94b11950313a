// Package wire describes the admin API's routes once, with their types, so that the
// server and the client cannot disagree. Each area's routes are in a file of their own.
//
// A route's input is a struct: the query of a GET, and the JSON body of a POST.
// Paths hold no parameters, so no name that a host chose can change which route is meant.
package wire

import (
	"net/http"

	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/domain/account"
)

// Endpoint is where a route is, and what its caller needs.
type Endpoint struct {
	Method, Path string
	// Roles have the permission, besides admins. They only inform clients.
	Roles      []account.Role
	Permission auth.Permission
}

func get(path string, need auth.Permission) Endpoint {
	return Endpoint{http.MethodGet, path, need.Roles(), need}
}

func post(path string, need auth.Permission) Endpoint {
	return Endpoint{http.MethodPost, path, need.Roles(), need}
}

func (e Endpoint) String() string { return e.Method + " " + e.Path }

// Call is a route that answers with one JSON value:
//
//	var AddUser = Call[NewUser, account.User](post("/v1/users", auth.Administer))
type Call[In, Out any] Endpoint

// Stream is a route that answers with any number of JSON values, one a line. If it fails
// midway, the reply is cut off without its last chunk, which any HTTP client reports.
type Stream[In, Item any] Endpoint

// Download is a route that answers with bytes, and fails midway as a Stream does.
type Download[In any] Endpoint

// None is the input or output of a route that has none.
type None struct{}

// WhoAmI answers with the caller's own login.
var WhoAmI = Call[None, account.Login](get("/v1/whoami", auth.ReadEnrollment))
