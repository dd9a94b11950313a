package settings

import (
	"net/url"
	"strings"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
)

// JWTIssuer names Settings.JWTIssuer.
const JWTIssuer Name = "jwt_issuer"

// JWTIssuerMeaning describes Settings.JWTIssuer.
const JWTIssuerMeaning = "URL that JWT-SVIDs name as their issuer, which turns on OIDC discovery"

const maxIssuer = 255

// JWTLifetime describes Settings.JWTLifetime. All leaves it out, since the first release lacks it.
func JWTLifetime() Setting {
	return Setting{"jwt_lifetime", "life of a workload's JWT-SVID", 5 * time.Minute, 10 * time.Second, span.Day,
		func(s *Settings) *span.Span { return &s.JWTLifetime }}
}

// CheckIssuer refuses what OIDC does not allow as an issuer, except plain HTTP, which the PKI port speaks. Empty means none.
func CheckIssuer(issuer string) error {
	u, err := url.Parse(issuer)
	if issuer == "" || err == nil && (u.Scheme == "https" || u.Scheme == "http") && u.Hostname() != "" && u.User == nil &&
		u.String() == issuer && !strings.ContainsAny(issuer, "?#") && len(issuer) <= maxIssuer {
		return nil
	}
	// The text is not echoed, since it may hold a password.
	return fault.Usage.Errorf("%s must be a URL of at most %d characters, with no login, query or fragment", JWTIssuer, maxIssuer).
		Code(fault.Malformed).Hint("give one such as https://id.example.org, or '' for none")
}
