package auth

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"time"

	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/ports"
)

// feature is what an older Hub lacks: it would refuse every session, and ignore every limit.
var feature = cluster.Feature{Name: "sessions, single sign-on or limits on an enroller", Level: 6}

// operatorStore is what sessions and limits need of the database.
type operatorStore interface {
	ports.Sessions
	ports.DocumentSets
}

func (s *Service) requireFeature(ctx context.Context) error {
	switch {
	case s.store == nil:
		return fault.Internal.Errorf("this Hub's store keeps no sessions or limits")
	case s.config.Hubs == nil:
		return nil
	}
	return s.config.Hubs.Require(ctx, feature)
}

// StartedSession is a new session. Its token is shown only this once.
type StartedSession struct {
	Caller
	Token account.SessionToken `json:"session"`
}

// StartSession is for a caller who sent a password. A session cannot start another, or it would never end.
func (s *Service) StartSession(ctx context.Context, who Caller) (StartedSession, error) {
	if who.session != "" {
		return StartedSession{}, fault.Denied.Errorf("a session cannot start another").Code(fault.Forbidden).Hint("log in with the password")
	}
	return s.start(ctx, who, ports.UsedIDToken{})
}

func (s *Service) start(ctx context.Context, who Caller, spend ports.UsedIDToken) (none StartedSession, _ error) {
	life := settings.SessionTTL().Default
	if s.config.Settings != nil {
		life = s.config.Settings().SessionTTL.Duration()
	}
	session, token, err := account.NewSession(who.Login, s.config.Now(), life)
	if err != nil {
		return none, err
	}
	if err := s.requireFeature(ctx); err != nil {
		return none, err
	}
	session.FullName = who.FullName
	event := who.Origin.Did("session.start", session.CreatedAt, "as %s, until %s", who.Role, session.ExpiresAt.Format(time.RFC3339))
	if err := s.store.AddSession(ctx, session, spend, event); err != nil {
		return none, err
	}
	return StartedSession{Caller: s.caller(who.Login, session, who.Origin.Addr), Token: token}, nil
}

// BySession decides a request that carries a session. A refusal does not count against the address: no token can be
// guessed, and a program whose session has ended must not keep its owner from logging in.
func (s *Service) BySession(ctx context.Context, token account.SessionToken, from netip.Addr) (Caller, error) {
	if !s.lookups.TryEnter(ctx.Done()) {
		return Caller{}, errBusy
	}
	session, login, err := s.resume(ctx, token.Digest())
	s.lookups.Exit()
	if errors.Is(err, account.ErrSessionEnded) {
		origin := audit.Origin{Actor: audit.Actor(session.Name), ActorName: session.FullName, Addr: from}
		if session.Name == "" {
			origin.Actor = unknownActor
		}
		s.config.Refusals.Count(origin.Did("login.refuse", s.config.Now(), "%s", err))
	}
	if err != nil {
		return Caller{Origin: audit.Origin{Actor: audit.Actor(session.Name), Addr: from}, session: session.Digest}, err
	}
	return s.caller(login, session, from), nil
}

const unknownActor audit.Actor = "@unknown"

func (s *Service) resume(ctx context.Context, digest account.SessionDigest) (session account.Session, login account.Login, err error) {
	if s.store == nil {
		return session, login, account.ErrSessionEnded
	}
	if session, err = s.store.Session(ctx, digest); errors.Is(err, ports.ErrNotFound) {
		return session, login, account.ErrSessionEnded
	} else if err != nil {
		return session, login, err
	}
	if login, err = s.directory().Resume(session, s.config.Now()); err == nil {
		return session, login, nil
	}
	// The Hub that started it may have known of a change that this one has yet to load.
	if err := s.Refresh(ctx); err != nil {
		return session, login, err
	}
	login, err = s.directory().Resume(session, s.config.Now())
	return session, login, err
}

// SessionEnded reports whether the caller's session is known to be over. It asks the database.
func (s *Service) SessionEnded(ctx context.Context, who Caller) bool {
	if who.session == "" {
		return false
	}
	_, _, err := s.resume(ctx, who.session)
	return errors.Is(err, account.ErrSessionEnded)
}

// EndSession ends the session that the request carries.
func (s *Service) EndSession(ctx context.Context, who Caller) error {
	if who.session == "" {
		return fault.Usage.Errorf("the request carries a password, and no session to end").Code(fault.Conflict).Hint("send the session")
	}
	return s.store.EndSession(ctx, who.session, who.Origin.Did("session.end", s.config.Now(), "logged out"))
}

// EndRefusedSession is for a logout that BySession refused. If a wrong clock was the cause, the session would work again.
func (s *Service) EndRefusedSession(ctx context.Context, who Caller, refusal error) error {
	if who.session == "" || !errors.Is(refusal, account.ErrSessionEnded) {
		return refusal
	}
	return cmp.Or(s.EndSession(ctx, who), refusal)
}
