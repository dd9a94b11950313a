// Package upkeep serves a running Hub's settings and its audit log, and deletes what has passed its age.
package upkeep

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

// Store is what upkeep needs of the database. Without ports.Retention too, only events are deleted, by the
// Hub's own clock.
type Store interface {
	ports.Documents
	ports.Audit
}

// Values are some settings, by name.
type Values map[settings.Name]span.Span

// Config is what the service needs.
type Config struct {
	Store Store
	Now   func() time.Time
	// Given are the settings that flags or config give explicitly. They seed the stored ones once.
	Given                Values
	GivenMaxCertificates int
	GivenJWT             JWTChanges
	GivenSessionTTL      span.Span
	// Hubs, if set, refuses a setting that a live Hub lacks.
	Hubs *cluster.Hubs
	// DatabaseClock, if set, is a second clock that deletion by age never overtakes.
	DatabaseClock ports.DatabaseClock
}

// Service keeps the settings and the audit log.
type Service struct {
	config    Config
	settings  *state.Document[times]
	limits    *state.Document[limits]
	jwt       *state.Document[jwtSettings]
	sessions  *state.Document[sessionSettings]
	retention ports.Retention
	clock     *retentionClock
}

// Open reads the settings, and seeds them if some are given and none were ever written.
func Open(ctx context.Context, config Config) (*Service, error) {
	s := &Service{config: config}
	first := settings.Defaults()
	events, err := s.apply(&first, hub, config.Given)
	if err != nil {
		return nil, err
	}
	if s.settings, err = state.Open(ctx, config.Store, "settings", defaultTimes); err != nil {
		return nil, err
	}
	if len(config.Given) > 0 {
		if _, err := s.settings.Seed(ctx, timesOf(first), events...); err != nil {
			return nil, err
		}
	}
	if s.limits, err = openLimits(ctx, config.Store); err != nil {
		return nil, err
	}
	if s.jwt, err = state.Open(ctx, config.Store, "jwt", defaultJWT); err != nil {
		return nil, err
	}
	if s.sessions, err = state.Open(ctx, config.Store, "session_settings", defaultSessions); err != nil {
		return nil, err
	}
	if err := s.seedLaterSettings(ctx); err != nil {
		return nil, err
	}
	if s.retention, _ = config.Store.(ports.Retention); s.retention != nil {
		s.clock = &retentionClock{store: s.retention, database: config.DatabaseClock, now: config.Now}
		if err := s.clock.advance(ctx); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *Service) seedLaterSettings(ctx context.Context) error {
	return cmp.Or(s.seedLimits(ctx), s.seedJWT(ctx), s.seedSessions(ctx))
}

// Settings returns the local copy.
func (s *Service) Settings() settings.Settings {
	current := s.settings.Get().settings()
	current.MaxCertificates = s.limits.Get().MaxCertificates
	jwt := s.jwt.Get()
	current.JWTIssuer, current.JWTLifetime, current.SessionTTL = jwt.Issuer, jwt.Lifetime, s.sessions.Get().TTL
	return current
}

// Refresh loads changes to the settings that another Hub made.
func (s *Service) Refresh(ctx context.Context) error {
	if err := s.settings.Refresh(ctx); err != nil {
		return err
	}
	if err := s.jwt.Refresh(ctx); err != nil {
		return err
	}
	if err := s.sessions.Refresh(ctx); err != nil {
		return err
	}
	return s.limits.Refresh(ctx)
}

// Set changes all the given settings, or none.
func (s *Service) Set(ctx context.Context, by audit.Origin, values Values) (settings.Settings, error) {
	err := s.settings.Update(ctx, func(stored *times) ([]audit.Event, error) {
		if len(values) == 0 {
			return nil, state.ErrUnchanged
		}
		next := stored.settings()
		events, err := s.apply(&next, by, values)
		*stored = timesOf(next)
		return events, err
	})
	return s.Settings(), err
}

func (s *Service) apply(to *settings.Settings, by audit.Origin, values Values) (events []audit.Event, err error) {
	before := *to
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if err := to.Set(name, values[name]); err != nil {
			return nil, err
		}
	}
	for _, setting := range settings.All() {
		if was, is := setting.Of(before), setting.Of(*to); was != is {
			events = append(events, by.Did("settings.set", s.config.Now(), "%s from %s to %s", setting.Name, was, is))
		}
	}
	return events, nil
}

// Warnings names each setting whose configured value is ignored, because the store has another.
func (s *Service) Warnings() (warnings []message.Warning) {
	stored := s.Settings()
	wanted := stored
	_, _ = s.apply(&wanted, audit.Origin{}, s.config.Given) // Open has checked them
	for _, setting := range settings.All() {
		if is, want := setting.Of(stored), setting.Of(wanted); is != want {
			warnings = append(warnings, overruled(setting.Name, is.String(), want.String()))
		}
	}
	if is, want := stored.MaxCertificates, s.config.GivenMaxCertificates; want != 0 && is != want {
		warning := overruled(settings.MaxCertificates().Name, strconv.Itoa(is), strconv.Itoa(want))
		if s.limits.Version() == 0 {
			warning.Message = fmt.Sprintf("max_certificates is %d, and not %d, while a Hub that lacks the setting is live", is, want)
			warning.Hint = "upgrade or stop that Hub; `scout-hub ca status` shows each Hub's feature level"
		}
		warnings = append(warnings, warning)
	}
	if is, want := stored.SessionTTL, s.config.GivenSessionTTL; want != 0 && is != want {
		warnings = append(warnings, overruled(settings.SessionTTL().Name, is.String(), want.String()))
	}
	return append(warnings, s.jwtWarnings()...)
}

func overruled(name settings.Name, is, want string) message.Warning {
	return message.Warning{
		Code:    "setting_overruled",
		Message: fmt.Sprintf("%s is %s, as stored, and not %s: flags and config only seed the settings once", name, is, want),
		Hint:    fmt.Sprintf("run `scout-hub settings set %s %s`, or take it out of the flags and config", name, want),
	}
}
