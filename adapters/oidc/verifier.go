// Package oidc checks the signatures of OIDC tokens, with keys from a rule or from its issuer, and gets an
// operator's token from a provider.
package oidc

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/lineage"
)

// algorithms leaves out none and HMAC, for which a public key would do as the secret.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// Verifier implements ports.OIDCVerifier. The zero value trusts the system's CAs, and obeys HTTPS_PROXY.
type Verifier struct {
	// Transport, if set, carries the requests to issuers.
	Transport http.RoundTripper
	// Now, if set, replaces time.Now. It only measures how old keys are.
	Now func() time.Time

	mu       sync.Mutex
	issuers  map[join.Issuer]*cachedKeys
	failures atomic.Int64
}

// FetchFailures is how often an issuer's keys could not be fetched, since the start.
func (v *Verifier) FetchFailures() int64 { return v.failures.Load() }

// Verify implements ports.OIDCVerifier.
func (v *Verifier) Verify(ctx context.Context, rule join.OIDC, token join.Token) (none join.Claims, _ error) {
	signed, err := jose.ParseSignedCompact(string(token), algorithms)
	if err != nil {
		return none, lineage.JoinRefusal("the token is not a JWT that is signed with a public-key algorithm")
	}
	claims, err := join.ParseClaims(signed.UnsafePayloadWithoutVerification())
	if err != nil {
		return none, err
	}
	// This comes first, so that another issuer's token causes no fetch.
	if err := claims.CheckIssuer(rule.Issuer); err != nil {
		return none, err
	}
	header := signed.Signatures[0].Header
	verifies := func(keys keySet) bool {
		return slices.ContainsFunc(keys.named(header.KeyID), func(key jose.JSONWebKey) bool {
			_, err := signed.Verify(key)
			return err == nil && (key.Algorithm == "" || key.Algorithm == header.Algorithm)
		})
	}
	var verified bool
	if rule.JWKS != "" {
		keys, _ := parseKeys([]byte(rule.JWKS)) // it was checked with the rule
		verified = verifies(keys)
	} else if verified, err = v.withKeysOf(ctx, rule.Issuer, verifies); err != nil {
		return none, err
	}
	if !verified {
		return none, lineage.JoinRefusal("the token is not signed by a key of the issuer")
	}
	return claims, nil
}

// CheckJWKS implements ports.OIDCVerifier.
func (*Verifier) CheckJWKS(jwks string) error {
	if _, err := parseKeys([]byte(jwks)); err != nil {
		return fault.Usage.Errorf("the JWKS cannot be used: %w", err).Code(fault.Malformed).Hint("save the document at the issuer's jwks_uri")
	}
	return nil
}

// CheckIssuer implements ports.IdentityProviders.
func (v *Verifier) CheckIssuer(issuer join.Issuer) error {
	if _, err := v.fetch(issuer); err != nil {
		return fault.Usage.Errorf("the Hub cannot fetch the keys of %s: %w", issuer, err).Code(fault.Conflict).
			Hint("give the issuer exactly as its tokens have it; the Hub must reach it, and trust its certificate")
	}
	return nil
}

type keySet []jose.JSONWebKey

// named is every key for a token that names none.
func (s keySet) named(id string) keySet {
	return slices.DeleteFunc(slices.Clone(s), func(key jose.JSONWebKey) bool { return id != "" && key.KeyID != id })
}

// parseKeys skips the keys that it does not know, as RFC 7517 asks.
func parseKeys(document []byte) (keys keySet, _ error) {
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if json.Unmarshal(document, &set) != nil {
		return nil, fault.Protocol.Errorf("it is not a JSON object with a list of keys")
	}
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		switch {
		case key.UnmarshalJSON(raw) != nil:
		case !key.IsPublic():
			return nil, fault.Protocol.Errorf("it holds a private or a symmetric key")
		case key.Use != "enc":
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, fault.Protocol.Errorf("it holds no public key for signatures")
	}
	return keys, nil
}
