package access

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/text"
)

const (
	// MaxTokenAge is how long after its issue an ID token can log in, and so how long a used one is remembered.
	MaxTokenAge = 10 * time.Minute
	// clockSkew is how far a provider's clock may be ahead of the Hub's.
	clockSkew = time.Minute

	// DefaultGroupsClaim is where most providers list a person's groups.
	DefaultGroupsClaim join.Claim = "groups"
	maxSubject         int        = 255 // by OpenID Connect
)

// Provider is what a client needs to get an ID token. None of it is secret.
type Provider struct {
	Issuer   join.Issuer `json:"issuer"`
	ClientID string      `json:"client_id"`
	// Scopes, if set, replace those that a client asks for beside openid.
	Scopes []string `json:"scopes,omitempty"`
}

// GroupRole gives the members of a group a role.
type GroupRole struct {
	Role  account.Role `json:"role"`
	Group string       `json:"group"`
}

// SSO holds the settings of single sign-on. Without an issuer it is off.
type SSO struct {
	Provider
	GroupsClaim join.Claim  `json:"groups_claim"`
	Roles       []GroupRole `json:"roles"`
	// Limits apply to everyone who becomes an enroller.
	Limits Limits `json:"limits,omitzero"`
}

// Gives reports whether some group has the role.
func (s SSO) Gives(role account.Role) bool {
	return slices.ContainsFunc(s.Roles, func(g GroupRole) bool { return g.Role == role })
}

// Check refuses settings under which nobody could log in.
func (s SSO) Check() error {
	switch {
	case strings.TrimSpace(s.ClientID) == "":
		return malformed("single sign-on needs a client id").Hint("register a public client at the provider, and give its id with --client-id")
	case len(s.Roles) == 0:
		return malformed("no group has a role, so nobody could log in").Hint("add --role admin=GROUP")
	case !s.Limits.IsZero() && !s.Gives(account.Enroller):
		return malformed("limits apply to enrollers, and no group has that role").Hint("add --role enroller=GROUP, or leave the limits out")
	}
	for _, g := range s.Roles {
		if role, err := account.ParseRole(string(g.Role)); err != nil || role != g.Role || g.Group == "" {
			return malformed("%.80q does not give a group a role", string(g.Role)+"="+g.Group).Hint("write admin=GROUP, enroller=GROUP or viewer=GROUP")
		}
	}
	return cmp.Or(s.Issuer.Check(), s.Limits.Check())
}

// Person is who an ID token is about.
type Person struct {
	Subject, FullName string
	Role              account.Role
	IssuedAt          time.Time
}

// Admit decides on claims that the provider has signed. The parts are zero in the device flow. After a refusal,
// the person has a subject if the token was one for this Hub.
func (s SSO) Admit(claims join.Claims, parts NonceParts, now time.Time) (person Person, _ error) {
	if err := cmp.Or(claims.CheckIssuer(s.Issuer), claims.CheckDates(now)); err != nil {
		return person, Refusal("%v", err)
	}
	issued, _ := join.ClaimAs[float64](claims, "iat")
	subject, _ := join.ClaimAs[string](claims, "sub")
	nonce, _ := join.ClaimAs[string](claims, "nonce")
	switch age := float64(now.Unix()) - issued; {
	case !s.isAudience(claims):
		return person, Refusal("the token is for another client than %s", s.ClientID)
	case age > MaxTokenAge.Seconds() || -age > clockSkew.Seconds():
		return person, Refusal("the token was not issued in the last %.0f minutes, by the Hub's clock", MaxTokenAge.Minutes())
	case nonce != parts.Nonce():
		return person, Refusal("the token's nonce is not that of this login")
	case subject == "" || len(subject) > maxSubject || text.Printable(subject) != subject:
		return person, Refusal("the token has no usable subject")
	}
	person = Person{Subject: subject, FullName: fullName(claims), IssuedAt: time.Unix(int64(issued), 0)}
	if person.Role = s.roleOf(texts(claims, s.GroupsClaim)); person.Role == "" {
		return person, Refusal("none of the groups in the token's claim %s has a role", s.GroupsClaim).
			Hint("ask an admin to compare your groups with `scout-hub sso show`")
	}
	return person, nil
}

// isAudience takes a token with further audiences only if it was issued to this client.
func (s SSO) isAudience(claims join.Claims) bool {
	audiences := texts(claims, "aud")
	party, named := join.ClaimAs[string](claims, "azp")
	return slices.Contains(audiences, s.ClientID) && (party == s.ClientID || !named && len(audiences) == 1)
}

// roleOf gives admin if any group has it, and otherwise the first role that matches.
func (s SSO) roleOf(groups []string) (role account.Role) {
	for _, g := range s.Roles {
		if slices.Contains(groups, g.Group) && (role == "" || g.Role == account.Admin) {
			role = g.Role
		}
	}
	return role
}

// texts reads a claim that is a string, or a list of them.
func texts(claims join.Claims, claim join.Claim) []string {
	if one, ok := join.ClaimAs[string](claims, claim); ok {
		return []string{one}
	}
	several, _ := join.ClaimAs[[]string](claims, claim)
	return several
}

func fullName(claims join.Claims) string {
	for _, claim := range []join.Claim{"email", "preferred_username", "name"} {
		if name, _ := join.ClaimAs[string](claims, claim); name != "" {
			return fmt.Sprintf("%.*s", maxSubject, name)
		}
	}
	return ""
}

// Refusal is the error of an ID token that does not log in.
func Refusal(format string, args ...any) *fault.Error {
	return fault.Denied.Errorf(format, args...).Code(fault.Unauthenticated).Hint("run `scout-hub login --sso` again, or ask an admin to check `scout-hub sso show`")
}
