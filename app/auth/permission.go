package auth

import (
	"slices"

	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
)

// Permission is a kind of request that a role may make.
type Permission int

// The permissions. The zero value is the strictest.
const (
	Administer     Permission = iota // all else, including recovery tokens, which take over an identity
	ReadFleet                        // agents, CAs, the policy, settings and the audit log
	ReadEnrollment                   // one's own login, the list of tokens, and the Hub's URL and pins
	ManageTokens                     // creating and revoking enrollment tokens
	ManageOwnLogin                   // one's own sessions and password
	Anyone                           // logging in, which needs no login
)

// Roles lists the roles that have the permission, besides admins.
func (p Permission) Roles() []account.Role {
	return map[Permission][]account.Role{
		ReadFleet:      {account.Viewer},
		ReadEnrollment: {account.Enroller, account.Viewer},
		ManageTokens:   {account.Enroller},
		ManageOwnLogin: {account.Enroller, account.Viewer},
		Anyone:         {account.Enroller, account.Viewer},
	}[p]
}

// Allows reports whether a role has the permission.
func (p Permission) Allows(role account.Role) bool {
	return p == Anyone || role == account.Admin || slices.Contains(p.Roles(), role)
}

// Authorize refuses and audits a request, named by what, for which the role lacks the permission.
func (s *Service) Authorize(by audit.Origin, role account.Role, need Permission, what string) error {
	if need.Allows(role) {
		return nil
	}
	return s.Forbid(by, role, what)
}
