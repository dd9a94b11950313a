package upkeep

import (
	"context"

	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/domain/span"
)

var sessionsFeature = cluster.Feature{Name: "the setting session_ttl", Level: 6}

// sessionSettings have a document of their own, for the same reason as limits.
type sessionSettings struct {
	TTL span.Span `json:"session_ttl"`
}

func defaultSessions() sessionSettings {
	return sessionSettings{TTL: span.Span(settings.SessionTTL().Default)}
}

func (s *Service) checkSessionTTL(ctx context.Context, ttl span.Span) error {
	if err := settings.SessionTTL().Check(ttl); err != nil || s.config.Hubs == nil {
		return err
	}
	return s.config.Hubs.Require(ctx, sessionsFeature)
}

func (s *Service) setSessionTTL(to *sessionSettings, by audit.Origin, ttl span.Span) []audit.Event {
	was := to.TTL
	if to.TTL = ttl; was == ttl {
		return nil
	}
	return []audit.Event{by.Did("settings.set", s.config.Now(), "%s from %s to %s", settings.SessionTTL().Name, was, ttl)}
}

func (s *Service) seedSessions(ctx context.Context) error {
	given := s.config.GivenSessionTTL
	if given == 0 {
		return nil
	}
	return seedLater(ctx, s.sessions, func() error { return s.checkSessionTTL(ctx, given) },
		func(first *sessionSettings) []audit.Event { return s.setSessionTTL(first, hub, given) })
}

// seedLater seeds a document that the first release lacks, unless it was ever written. While a Hub that lacks it is
// live it does nothing, so that an upgrade can go on.
func seedLater[T any](ctx context.Context, document *state.Document[T], check func() error, set func(*T) []audit.Event) error {
	if document.Version() > 0 {
		return nil
	}
	if err := check(); fault.CodeOf(err) == fault.Conflict {
		return nil
	} else if err != nil {
		return err
	}
	first := document.Get()
	events := set(&first)
	_, err := document.Seed(ctx, first, events...)
	return err
}
