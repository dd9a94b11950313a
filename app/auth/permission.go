package auth

import (
	"iter"
	"slices"

	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/lineage"
)

// Permission is a kind of request that a role may make.
type Permission int

// The permissions. The zero value is the strictest.
const (
	Administer     Permission = iota // all else, including recovery tokens, which take over an identity
	ReadFleet                        // agents, CAs, the policy, settings and the audit log
	ReadEnrollment                   // one's own login, the list of tokens, and the Hub's URL and pins
	ManageTokens                     // creating and revoking enrollment tokens
)

// Roles lists the roles that have the permission, besides admins.
func (p Permission) Roles() []account.Role {
	return map[Permission][]account.Role{
		ReadFleet:      {account.Viewer},
		ReadEnrollment: {account.Enroller, account.Viewer},
		ManageTokens:   {account.Enroller},
	}[p]
}

// Authorize refuses and audits a request, named by what, for which the role lacks the permission.
func (s *Service) Authorize(by audit.Origin, role account.Role, need Permission, what string) error {
	if role == account.Admin || slices.Contains(need.Roles(), role) {
		return nil
	}
	return s.Forbid(by, role, what)
}

// VisibleTokens hides recovery tokens from an enroller. A role may revoke only a token that it sees.
func VisibleTokens(role account.Role, tokens iter.Seq2[lineage.TokenRecord, error]) iter.Seq2[lineage.TokenRecord, error] {
	return func(yield func(lineage.TokenRecord, error) bool) {
		for token, err := range tokens {
			hidden := err == nil && token.Recovers != "" && role == account.Enroller
			if !hidden && !yield(token, err) {
				return
			}
		}
	}
}
