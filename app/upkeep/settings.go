// Package upkeep serves a running Hub's settings and its audit log.
package upkeep

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

// Store is what upkeep needs of the database.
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
	Given Values
}

// Service keeps the settings and the audit log.
type Service struct {
	config   Config
	settings *state.Document[settings.Settings]
}

// Open reads the settings, and seeds them if some are given and none were ever written.
func Open(ctx context.Context, config Config) (*Service, error) {
	s := &Service{config: config}
	first := settings.Defaults()
	events, err := s.apply(&first, audit.Origin{Actor: audit.Hub}, config.Given)
	if err != nil {
		return nil, err
	}
	if s.settings, err = state.Open(ctx, config.Store, "settings", settings.Defaults); err != nil {
		return nil, err
	}
	if len(config.Given) > 0 {
		if _, err := s.settings.Seed(ctx, first, events...); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Settings returns the local copy.
func (s *Service) Settings() settings.Settings { return s.settings.Get() }

// Refresh loads changes to the settings that another Hub made.
func (s *Service) Refresh(ctx context.Context) error { return s.settings.Refresh(ctx) }

// Set changes all the given settings, or none.
func (s *Service) Set(ctx context.Context, by audit.Origin, values Values) (settings.Settings, error) {
	err := s.settings.Update(ctx, func(stored *settings.Settings) ([]audit.Event, error) {
		if len(values) == 0 {
			return nil, state.ErrUnchanged
		}
		return s.apply(stored, by, values)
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
			warnings = append(warnings, message.Warning{
				Code:    "setting_overruled",
				Message: fmt.Sprintf("%s is %s, as stored, and not %s: flags and config only seed the settings once", setting.Name, is, want),
				Hint:    fmt.Sprintf("run `scout-hub settings set %s %s`, or take it out of the flags and config", setting.Name, want),
			})
		}
	}
	return warnings
}
