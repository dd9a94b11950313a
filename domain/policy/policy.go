package policy

import (
	"crypto"
	"encoding/json"
	"reflect"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
)

const (
	format = 1
	life   = 30 * span.Day
	// MaxSize is the most bytes that a signed policy may have.
	MaxSize = 256 << 10
)

// Policy is the content of an acceptance policy.
type Policy struct {
	Format      int                  `json:"format"`
	TrustDomain spiffeid.TrustDomain `json:"trust_domain"`
	Version     int64                `json:"version"`
	IssuedAt    time.Time            `json:"issued_at"`
	ExpiresAt   time.Time            `json:"expires_at"`
	Rules       Rules                `json:"rules"`
}

// Signed is a policy as a compact JWS.
type Signed string

// Next is the policy that follows a version. Its own is at least the time in
// milliseconds, so that a Hub restored from a backup still moves forward.
func Next(previous int64, domain spiffeid.TrustDomain, rules Rules, now time.Time) Policy {
	start := pki.Backdate(now, life)
	return Policy{
		Format: format, TrustDomain: domain, Version: max(previous+1, now.UnixMilli()),
		IssuedAt: start, ExpiresAt: start.Add(life), Rules: rules,
	}
}

// Sign signs the policy with a P-384 key.
func (p Policy) Sign(key crypto.Signer) (Signed, error) {
	compact, err := signJSON(p, key)
	if err != nil {
		return "", err
	}
	return Signed(compact), Signed(compact).checkSize()
}

// Verify returns the content of a policy that the signer signed. CheckUpdate decides whether it may be used.
func (s Signed) Verify(signer crypto.PublicKey) (Policy, error) {
	if err := s.checkSize(); err != nil {
		return Policy{}, fault.Protocol.Errorf("%w", err)
	}
	signature, err := parseJWS(string(s))
	if err != nil {
		return Policy{}, fault.Trust.Errorf("the policy is not a compact JWS signed with ES384: %w", err)
	}
	payload, err := signature.Verify(signer)
	if err != nil {
		return Policy{}, fault.Trust.Errorf("the policy is not signed by the pinned signer %s", pki.KeyFingerprint(signer)).
			Hint("compare with `scout-hub fingerprint` on the Hub")
	}
	var p Policy
	if err := json.Unmarshal(payload, &p); err != nil {
		return Policy{}, fault.Protocol.Errorf("the policy is malformed: %w", err)
	}
	if p.Format != format {
		return Policy{}, fault.Protocol.Errorf("the policy has format %d, and this program reads %d", p.Format, format).
			Hint("upgrade this program")
	}
	return p, nil
}

func (s Signed) checkSize() error {
	if len(s) > MaxSize {
		return fault.Usage.Errorf("the signed policy has %d bytes, and the limit is %d", len(s), MaxSize).
			Code(fault.TooLarge).Hint("cover many agents with one /* rule")
	}
	return nil
}

// Current reports whether the policy is within its validity period.
func (p Policy) Current(now time.Time) bool {
	return !now.Before(p.IssuedAt) && now.Before(p.ExpiresAt)
}

// CheckUpdate says whether a verified policy may replace the one held from the same signer. With
// none held, or one from an earlier signer, held is the zero Policy. The held one itself passes.
func CheckUpdate(held, offered Policy, domain spiffeid.TrustDomain, now time.Time) error {
	// Once the held policy has expired, a later one may have a lower version. Otherwise one policy
	// from a Hub whose clock ran ahead would block all later ones.
	supersedesExpired := !now.Before(held.ExpiresAt) && offered.IssuedAt.After(held.IssuedAt)
	switch {
	case offered.TrustDomain != domain:
		return fault.Trust.Errorf("the policy is for the trust domain %q, not %q", offered.TrustDomain, domain).
			Hint("check that this is the right Hub")
	case offered.Version <= held.Version && !supersedesExpired && !reflect.DeepEqual(held, offered):
		return fault.Trust.Errorf("the policy is not newer than the one in force: version %d against %d", offered.Version, held.Version)
	case !offered.Current(now):
		return fault.Trust.Errorf("the policy is not valid by this host's clock\n  this clock: %s\n  valid:      %s to %s",
			now.UTC().Format(time.RFC3339), offered.IssuedAt.Format(time.RFC3339), offered.ExpiresAt.Format(time.RFC3339)).
			Code(fault.NotCurrent).Hint("check the clock here and on the Hub (`timedatectl`)")
	}
	return nil
}
