package auth

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/access"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
)

// accessDocument holds what the users' document cannot, since the first release rewrites that one.
type accessDocument struct {
	Limits      map[account.Name]access.Limits `json:"limits"`
	SSO         access.SSO                     `json:"sso"`
	SSORevision int64                          `json:"sso_revision"`
}

func newAccessDocument() accessDocument {
	return accessDocument{Limits: map[account.Name]access.Limits{}}
}

func (d accessDocument) limitsOf(name account.Name, role account.Role) access.Limits {
	switch {
	case role != account.Enroller:
		return access.Limits{}
	case name.IsSSO():
		return d.SSO.Limits
	}
	return d.Limits[name]
}

// currentLimits reads the database, so that a new limit holds on every Hub at once.
func (s *Service) currentLimits(ctx context.Context, who Caller) (access.Limits, error) {
	if who.Role != account.Enroller {
		return access.Limits{}, nil
	}
	if err := s.access.Refresh(ctx); err != nil {
		return access.Limits{}, err
	}
	limits := s.access.Get().limitsOf(who.Name, who.Role)
	// The limits go with their user, so their absence counts only if the login is still good afterwards.
	if err := s.users.Refresh(ctx); err != nil {
		return limits, err
	}
	if !s.Holds(who.Login) {
		return limits, ErrLoginEnded
	}
	return limits, nil
}

// ErrLoginEnded ends a request whose user changed while it ran.
var ErrLoginEnded = fault.Denied.Errorf("the user was removed, or has a new password or role").Code(fault.Unauthenticated).Hint("log in again")

// Tokens is the tokens' use case, as far as a caller may use it.
type Tokens struct {
	Auth       *Service
	Enrollment *enrollment.Service
}

// Create makes an enrollment token within the caller's limits. One that is given no life gets the longest they allow, up to the default.
func (t Tokens) Create(ctx context.Context, who Caller, request enrollment.TokenRequest) (none enrollment.CreatedToken, _ error) {
	limits, err := t.Auth.currentLimits(ctx, who)
	if err != nil {
		return none, err
	}
	if limits.MaxTTL != 0 {
		request.TTL = cmp.Or(request.TTL, min(t.Enrollment.Settings().TokenTTL, limits.MaxTTL))
	}
	if beyond := limits.Exceeded(access.Token{Binding: request.Binding, TTL: request.TTL, Uses: request.Uses, Vouches: request.NoEKCert}); beyond != "" {
		err := fault.Denied.Errorf("the tokens of %s cannot %s", who.Name, beyond).Code(fault.Forbidden).Hint("give --segment, and stay within: %s", limits)
		t.Auth.config.Refusals.Count(who.Origin.Did("request.refuse", t.Auth.config.Now(), "%s", err))
		return none, err
	}
	return t.Enrollment.CreateToken(ctx, who.Origin, request)
}

// List hides recovery tokens from an enroller, and others' tokens from a limited one.
func (t Tokens) List(ctx context.Context, who Caller) iter.Seq2[lineage.TokenRecord, error] {
	return func(yield func(lineage.TokenRecord, error) bool) {
		limits, err := t.Auth.currentLimits(ctx, who)
		if err != nil {
			yield(lineage.TokenRecord{}, err)
			return
		}
		for token, err := range t.Enrollment.Tokens(ctx) {
			hidden := who.Role == account.Enroller && token.Recovers != "" || !limits.IsZero() && token.CreatedBy != who.Origin.Actor
			if (err != nil || !hidden) && !yield(token, err) {
				return
			}
		}
	}
}

// Revoke revokes a token that the caller can see.
func (t Tokens) Revoke(ctx context.Context, who Caller, id lineage.TokenID) (lineage.TokenRecord, error) {
	for token, err := range t.List(ctx, who) {
		if err != nil {
			return token, err
		}
		if token.ID == id {
			token.Revoked = true
			return token, t.Enrollment.RevokeToken(ctx, who.Origin, id)
		}
	}
	return lineage.TokenRecord{}, enrollment.ErrNoSuchToken
}

// OpenEnrollers names the enrollers whose tokens may give any segment. sso:* stands for those of single sign-on.
func (s *Service) OpenEnrollers() (names []account.Name) {
	stored := s.access.Get()
	for name, user := range s.users.Get().Users {
		if user.Role == account.Enroller && len(stored.Limits[name].Segments) == 0 {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	if stored.SSO.Gives(account.Enroller) && len(stored.SSO.Limits.Segments) == 0 {
		names = append(names, "sso:*")
	}
	return names
}
