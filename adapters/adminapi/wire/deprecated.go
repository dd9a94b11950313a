package wire

import (
	"net/http"
	"slices"

	"cyphers.example/scout/app/upkeep"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/settings"
)

// Directions is the former name of EnrollInfo.
//
// Deprecated: Use EnrollInfo.
//
//go:fix inline
type Directions = EnrollInfo

// ShowDirections is the former name of ShowEnrollInfo.
//
// Deprecated: Use ShowEnrollInfo.
var ShowDirections = ShowEnrollInfo

// RecoveryOrder is the former name of RecoveryRequest.
//
// Deprecated: Use RecoveryRequest.
//
//go:fix inline
type RecoveryOrder = RecoveryRequest

// Get is an endpoint that changes nothing, for admins and the given roles.
//
// Deprecated: Use an Endpoint with a Permission.
func Get(path string, roles ...account.Role) Endpoint {
	return Endpoint{Method: http.MethodGet, Path: path, Roles: roles}
}

// Allows reports whether a role may call the endpoint.
//
// Deprecated: Use auth.Service.Authorize.
func (e Endpoint) Allows(role account.Role) bool {
	return role == account.Admin || slices.Contains(e.Roles, role)
}

// SetSettings is ChangeSettings for the settings that are times.
//
// Deprecated: Use ChangeSettings.
var SetSettings = Call[upkeep.Values, settings.Settings](ChangeSettings)
