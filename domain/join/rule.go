// Package join decides which hosts may enroll with no secret: by an OIDC token that is bound to their key, or by a
// listed TPM. Package lineage then decides what becomes of the instance's agent.
package join

import (
	"cmp"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/span"
)

// The limits on rules.
const (
	MaxRules = 1000
	MaxChips = 100_000 // in all rules
	// MinUnseen is the least time after which an agent may be forgotten or taken over. A restart takes less.
	MinUnseen          = span.Span(5 * time.Minute)
	DefaultRejoinAfter = span.Span(time.Hour)

	maxRuleName = 63
)

// Rule lets some hosts join. It has either OIDC or TPM.
type Rule struct {
	Name lineage.JoinRule `json:"name"`
	OIDC *OIDC            `json:"oidc,omitempty"`
	TPM  bool             `json:"tpm,omitempty"`
	// AllowSealed also takes a key that the TPM only seals.
	AllowSealed bool `json:"allow_sealed,omitempty"`
	// Assigns are the agents' assigned facts. With OIDC, {CLAIM} in the name or a label's value stands for that claim.
	Assigns lineage.Binding `json:"assigns,omitzero"`
	// ForgetAfter, unless 0, prunes the rule's agents once they have been unseen for that long.
	ForgetAfter span.Span `json:"forget_after,omitzero"`
}

// OIDC says which tokens a rule takes.
type OIDC struct {
	Issuer Issuer `json:"issuer"`
	// JWKS, if set, holds the issuer's keys, which are then never fetched.
	JWKS string `json:"jwks,omitempty"`
	// Claims must all be in the token, as these strings.
	Claims        map[Claim]string `json:"claims"`
	InstanceClaim Claim            `json:"instance_claim"`
	// RejoinAfter, unless 0, lets a second key recover an agent that has been unseen for that long.
	RejoinAfter span.Span `json:"rejoin_after,omitzero"`
}

// Issuer is an OIDC issuer's URL, exactly as its tokens have it.
type Issuer string

// A rule's name goes into certificates, whose attribute takes no underscore.
var ruleName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9-]*$`)

// ParseRuleName reads a rule's name.
func ParseRuleName(text string) (lineage.JoinRule, error) {
	if len(text) > maxRuleName || !ruleName.MatchString(text) {
		return "", malformed("%.80q is not the name of a join rule", text).Hint("use 1 to %d characters from A-Z, a-z, 0-9 and -", maxRuleName)
	}
	return lineage.JoinRule(text), nil
}

// Check refuses a rule that would admit strangers, or nobody.
func (r Rule) Check() error {
	if _, err := ParseRuleName(string(r.Name)); err != nil {
		return err
	}
	if err := cmp.Or(checkBinding(r.Assigns), checkUnseen("--forget-after", r.ForgetAfter)); err != nil {
		return err
	}
	templates := slices.AppendSeq([]string{r.Assigns.Name}, maps.Values(r.Assigns.Labels))
	switch {
	case r.TPM == (r.OIDC != nil):
		return malformed("a join rule takes one kind of proof").Hint("give either --oidc-issuer or --tpm")
	case r.TPM && strings.ContainsAny(strings.Join(templates, ""), "{}"):
		return malformed("a TPM has no claims to fill in").Hint("name each chip with `scout-hub join allow`")
	case r.TPM:
		return nil
	case r.AllowSealed:
		return malformed("--allow-sealed goes with --tpm").Hint("leave it out: an OIDC rule takes a key in any store")
	}
	for _, template := range templates {
		if err := checkTemplate(template); err != nil {
			return err
		}
	}
	return r.OIDC.check()
}

// Check refuses what cannot be an issuer.
func (i Issuer) Check() error {
	issuer, err := url.Parse(string(i))
	if err != nil || !strings.HasPrefix(string(i), "https://") || issuer.Hostname() == "" || issuer.User != nil || strings.ContainsAny(string(i), "?# ") {
		return malformed("the issuer is not an https:// URL with no user, query or fragment").Hint("give it exactly as the tokens' iss has it")
	}
	return nil
}

func (o OIDC) check() error {
	switch err := o.Issuer.Check(); {
	case err != nil:
		return err
	case len(o.Claims) == 0:
		return malformed("a rule with no claim would admit every customer of %s", o.Issuer).
			Hint("add a --claim that only your machines have, such as the project or the account")
	case o.InstanceClaim == "":
		return malformed("the rule has no instance claim").Hint("add --instance-claim, with the claim that tells one machine from another")
	}
	for claim, value := range o.Claims {
		if err := claim.check(); err != nil {
			return err
		}
		if value == "" {
			return malformed("the claim %.80q has no value", claim).Hint("write --claim NAME=VALUE")
		}
	}
	return cmp.Or(o.InstanceClaim.check(), checkUnseen("--rejoin-after", o.RejoinAfter))
}

func checkBinding(b lineage.Binding) error {
	return identity.Profile{Name: b.Name, Segment: b.Segment, Labels: b.Labels}.Check()
}

func checkUnseen(flag string, after span.Span) error {
	if after != 0 && after < MinUnseen {
		return malformed("%s %s is shorter than a host may take to restart", flag, after).Hint("give %s or more", MinUnseen)
	}
	return nil
}

func malformed(format string, args ...any) *fault.Error {
	return fault.Usage.Errorf(format, args...).Code(fault.Malformed)
}
