// Package policy holds what the policy signer signs: the acceptance policy, which tells a
// Scout whom to accept on NATS, the successions that move its pins, and the Hubs' address lists.
package policy

import (
	"slices"
	"strings"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
)

// RevocationCheck says what to do about a peer's revocation status.
type RevocationCheck string

// The checks, strictest first.
const (
	Required RevocationCheck = "required"
	SoftFail RevocationCheck = "soft-fail"
	NoCheck  RevocationCheck = "none"
)

// Allows reports whether a peer with this verdict is accepted. An unknown check counts as Required.
func (c RevocationCheck) Allows(verdict pki.Verdict) bool {
	return c == NoCheck || verdict == pki.Good || c == SoftFail && verdict == pki.Undetermined
}

// Pattern is a SPIFFE name, or a prefix of whole path segments followed by /*.
type Pattern string

// matches reports whether a name fits the pattern.
func (p Pattern) matches(uri spiffeid.ID) bool {
	if uri.IsZero() {
		return false
	}
	if prefix, wild := strings.CutSuffix(string(p), "/*"); wild {
		return strings.HasPrefix(uri.String(), prefix+"/")
	}
	return uri.String() == string(p)
}

func (p Pattern) check() error {
	if _, err := spiffeid.FromString(strings.TrimSuffix(string(p), "/*")); err != nil {
		return fault.Usage.Errorf("%.300q is not a SPIFFE name or prefix: %w", p, err).Code(fault.Malformed).
			Hint("write spiffe://DOMAIN/PATH, which may end in /*")
	}
	return nil
}

// Rule says whom the Scouts that match Resource accept.
type Rule struct {
	Resource        Pattern         `json:"resource"`
	Accept          []Pattern       `json:"accept"`
	RevocationCheck RevocationCheck `json:"revocation_check"`
}

// Accepts reports whether the rule names a peer. The zero rule accepts nobody.
func (r Rule) Accepts(peer spiffeid.ID) bool {
	return slices.ContainsFunc(r.Accept, func(p Pattern) bool { return p.matches(peer) })
}

// Rules are a policy's rules, in no order that matters.
type Rules []Rule

// DefaultRules let every Scout accept the Hub, and only with proof that it is not revoked.
func DefaultRules(domain spiffeid.TrustDomain) Rules {
	return Rules{{
		Resource:        Pattern(domain.IDString() + "/agent/*"),
		Accept:          []Pattern{Pattern(identity.HubURI(domain).String())},
		RevocationCheck: Required,
	}}
}

// For returns the rule for a Scout: an exact one, else that with the longest prefix, else the zero rule.
func (rules Rules) For(resource spiffeid.ID) Rule {
	var best Rule
	for _, rule := range rules {
		switch {
		case !rule.Resource.matches(resource):
		case string(rule.Resource) == resource.String():
			return rule
		case len(rule.Resource) > len(best.Resource):
			best = rule
		}
	}
	return best
}

// Check refuses rules that are malformed or ambiguous.
func (rules Rules) Check() error {
	seen := map[Pattern]bool{}
	for _, rule := range rules {
		for _, pattern := range append([]Pattern{rule.Resource}, rule.Accept...) {
			if err := pattern.check(); err != nil {
				return err
			}
		}
		if seen[rule.Resource] {
			return fault.Usage.Errorf("two rules are for %s", rule.Resource).Code(fault.Malformed).Hint("merge them")
		}
		seen[rule.Resource] = true
		if !slices.Contains([]RevocationCheck{Required, SoftFail, NoCheck}, rule.RevocationCheck) {
			return fault.Usage.Errorf("the rule for %s has the revocation_check %.80q", rule.Resource, rule.RevocationCheck).
				Code(fault.Malformed).Hint("use required, soft-fail or none")
		}
	}
	return nil
}
