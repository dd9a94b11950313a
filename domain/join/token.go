package join

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
)

// clockSkew is how far an issuer's clock may be ahead of the Hub's.
const clockSkew = time.Minute

// Token is an OIDC token, as a compact JWS.
type Token string

// LogValue keeps a token out of logs.
func (Token) LogValue() slog.Value { return slog.StringValue("[secret]") }

// Audience binds a token to one deployment and one key.
type Audience string

// AudienceFor is the audience of the token with which a key joins under a CA.
func AudienceFor(ca, key pki.Fingerprint) Audience {
	return Audience("scout:" + hash(ca.Hex(), key.Hex()))
}

// hash is unambiguous, since JSON delimits the parts.
func hash(parts ...string) string {
	encoded, _ := json.Marshal(parts) // strings always encode
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:])
}

// CheckIssuer fails unless the claims name this issuer. It may come before the signature is checked.
func (c Claims) CheckIssuer(issuer Issuer) error {
	if named, _ := c.text("iss"); Issuer(named) != issuer {
		return lineage.JoinRefusal("the token names another issuer")
	}
	return nil
}

// CheckAudience fails unless the token was asked for with this audience.
func (c Claims) CheckAudience(wanted Audience) error {
	var several []Audience
	if json.Unmarshal(c.find("aud"), &several) == nil && slices.Contains(several, wanted) {
		return nil
	}
	if one, _ := c.text("aud"); Audience(one) != wanted {
		return lineage.JoinRefusal("the token's audience is for another key or another deployment")
	}
	return nil
}

// CheckDates fails unless the token is valid now.
func (c Claims) CheckDates(now time.Time) error {
	var expires, starts float64
	switch notBefore := c.find("nbf"); {
	case json.Unmarshal(c.find("exp"), &expires) != nil:
		return lineage.JoinRefusal("the token has no expiry")
	case float64(now.Unix()) >= expires:
		return lineage.JoinRefusal("the token has expired, by the Hub's clock")
	case notBefore != nil && (json.Unmarshal(notBefore, &starts) != nil || float64(now.Add(clockSkew).Unix()) < starts):
		return lineage.JoinRefusal("the token is not valid yet, by the Hub's clock")
	}
	return nil
}

// GrantByToken decides on claims that the rule's issuer has signed. The caller then checks the audience, for which
// it must first verify the host's request.
func (r Rule) GrantByToken(claims Claims, now time.Time) (none lineage.JoinGrant, _ error) {
	o := r.OIDC
	if err := claims.CheckIssuer(o.Issuer); err != nil {
		return none, err
	}
	if err := claims.CheckDates(now); err != nil {
		return none, err
	}
	for _, claim := range slices.Sorted(maps.Keys(o.Claims)) {
		if value, err := claims.text(claim); err != nil {
			return none, err
		} else if value != o.Claims[claim] {
			return none, lineage.JoinRefusal("the claim %s differs", claim)
		}
	}
	instance, err := claims.text(o.InstanceClaim)
	if err != nil {
		return none, err
	}
	binding, err := claims.fillBinding(r.Assigns)
	if err != nil {
		return none, err
	}
	return lineage.JoinGrant{
		Joined:  lineage.Joined{Rule: r.Name, Instance: lineage.Instance(hash("oidc", string(o.Issuer), o.InstanceClaim.pointer(), instance))},
		Binding: binding, Description: fmt.Sprintf("the instance %.200q", instance), RejoinAfter: o.RejoinAfter.Duration(),
	}, nil
}

func (c Claims) fillBinding(templates lineage.Binding) (filled lineage.Binding, err error) {
	filled = lineage.Binding{Segment: templates.Segment, Labels: identity.Labels{}}
	if filled.Name, err = c.fill(templates.Name); err != nil {
		return filled, err
	}
	for key, template := range templates.Labels {
		if filled.Labels[key], err = c.fill(template); err != nil {
			return filled, err
		}
	}
	if checkBinding(filled) != nil {
		return filled, lineage.JoinRefusal("a claim does not fit in the agent's name or label")
	}
	return filled, nil
}
