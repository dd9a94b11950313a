package auth

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/access"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/ports"
)

// ErrNoSSO is the error while single sign-on is off.
var ErrNoSSO = fault.Usage.Errorf("this deployment has no single sign-on").Code(fault.Conflict).
	Hint("log in with --user; an admin turns it on with `scout-hub sso set`")

// Provider is zero while single sign-on is off. It answers from memory, since anyone may ask.
func (s *Service) Provider() access.Provider { return s.access.Get().SSO.Provider }

// SSO returns the stored settings.
func (s *Service) SSO(ctx context.Context) (access.SSO, error) {
	err := s.access.Refresh(ctx)
	return s.access.Get().SSO, err
}

// SetSSO replaces the settings, and ends every session that began under earlier ones.
func (s *Service) SetSSO(ctx context.Context, by audit.Origin, sso access.SSO) (access.SSO, error) {
	sso.GroupsClaim = cmp.Or(sso.GroupsClaim, access.DefaultGroupsClaim)
	if err := sso.Check(); err != nil {
		return sso, err
	}
	if err := s.requireFeature(ctx); err != nil {
		return sso, err
	}
	if err := s.config.Providers.CheckIssuer(sso.Issuer); err != nil {
		return sso, err
	}
	var roles []string
	for _, g := range sso.Roles {
		roles = append(roles, fmt.Sprintf("%s=%q", g.Role, g.Group))
	}
	return sso, s.access.Update(ctx, func(d *accessDocument) ([]audit.Event, error) {
		d.SSO, d.SSORevision = sso, d.SSORevision+1
		return []audit.Event{by.Did("sso.set", s.config.Now(), "issuer %s, client %q, claim %q, roles %s, limits: %s",
			sso.Issuer, sso.ClientID, sso.GroupsClaim, strings.Join(roles, " "), sso.Limits)}, nil
	})
}

// RemoveSSO turns single sign-on off, and ends its sessions.
func (s *Service) RemoveSSO(ctx context.Context, by audit.Origin) error {
	return s.access.Update(ctx, func(d *accessDocument) ([]audit.Event, error) {
		if d.SSO.Issuer == "" {
			return nil, state.ErrUnchanged
		}
		event := by.Did("sso.remove", s.config.Now(), "issuer %s", d.SSO.Issuer)
		d.SSO, d.SSORevision = access.SSO{}, d.SSORevision+1
		return []audit.Event{event}, nil
	})
}

// SSORequest trades an ID token for a session.
type SSORequest struct {
	IDToken join.Token        `json:"id_token"`
	Nonce   access.NonceParts `json:"nonce,omitzero"`
	// Served is the chain that this Hub shows a client with the nonce's pin.
	Served []*x509.Certificate `json:"-"`
}

// StartSSOSession needs no login. Its refusals count against the address, as wrong passwords do.
func (s *Service) StartSSOSession(ctx context.Context, request SSORequest, from netip.Addr) (StartedSession, error) {
	if err := s.throttle.check(from, s.config.Now()); err != nil {
		return StartedSession{}, err
	}
	who := Caller{Origin: audit.Origin{Actor: unknownActor, Addr: from}}
	started, err := s.admit(ctx, request, &who)
	if fault.KindOf(err) == fault.Denied {
		s.throttle.fail(from, s.config.Now())
		s.config.Refusals.Count(who.Origin.Did("login.refuse", s.config.Now(), "single sign-on: %s", err))
	}
	return started, err
}

// admit fills in the caller as soon as the token has proven who it is.
func (s *Service) admit(ctx context.Context, request SSORequest, who *Caller) (none StartedSession, _ error) {
	stored, err := queued(ctx, s.lookups, func() (accessDocument, error) {
		err := s.access.Refresh(ctx)
		return s.access.Get(), err
	})
	if err != nil {
		return none, err
	}
	if stored.SSO.Issuer == "" {
		return none, ErrNoSSO
	}
	claims, err := s.config.Providers.Verify(ctx, join.OIDC{Issuer: stored.SSO.Issuer}, request.IDToken)
	if fault.KindOf(err) == fault.Denied {
		return none, access.Refusal("%v", err)
	} else if err != nil {
		return none, err
	}
	person, err := stored.SSO.Admit(claims, request.Nonce, s.config.Now())
	if person.Subject != "" {
		*who = s.caller(account.SSOLogin(person.Subject, person.Role, stored.SSORevision), account.Session{FullName: person.FullName}, who.Origin.Addr)
	}
	if err := cmp.Or(err, request.Nonce.CheckServer(request.Served, s.config.Now())); err != nil {
		return none, err
	}
	// A restore forgets which tokens were used. One that a wrong clock dated ahead must not lock everyone out.
	if restores, err := state.ReadRestores(ctx, s.config.Store); err != nil {
		return none, err
	} else if last := time.UnixMilli(restores.Latest()); person.IssuedAt.Before(last.Truncate(time.Second)) && !last.After(s.config.Now()) {
		return none, access.Refusal("the token is from before the Hub was restored")
	}
	started, err := s.start(ctx, *who, ports.UsedIDToken{Digest: claims.Digest(), KeepUntil: person.IssuedAt.Add(2 * access.MaxTokenAge)})
	if errors.Is(err, ports.ErrConflict) {
		return none, access.Refusal("the token was used before")
	}
	return started, err
}
