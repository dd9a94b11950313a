package upkeep

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/domain/span"
)

var limitsFeature = cluster.Feature{Name: "the setting max_certificates", Level: 2}

// limits are the settings that the first release lacks. It would drop them from the settings' own document.
type limits struct {
	MaxCertificates int `json:"max_certificates"`
}

func defaultLimits() limits { return limits{MaxCertificates: settings.MaxCertificates().Default} }

// Changes are new values for some settings. In JSON they are one object, by name.
type Changes struct {
	Times Values
	// MaxCertificates is 0 to leave it as it is.
	MaxCertificates int
}

// MarshalJSON implements json.Marshaler.
func (c Changes) MarshalJSON() ([]byte, error) {
	byName := map[settings.Name]json.RawMessage{}
	for name, value := range c.Times {
		byName[name] = fmt.Appendf(nil, "%q", value)
	}
	if c.MaxCertificates != 0 {
		byName[settings.MaxCertificates().Name] = fmt.Append(nil, c.MaxCertificates)
	}
	return json.Marshal(byName)
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *Changes) UnmarshalJSON(data []byte) (err error) {
	var byName map[settings.Name]json.RawMessage
	if err := json.Unmarshal(data, &byName); err != nil {
		return err
	}
	*c = Changes{Times: Values{}}
	for name, value := range byName {
		if count := settings.MaxCertificates(); strings.ReplaceAll(string(name), "-", "_") == string(count.Name) {
			c.MaxCertificates, err = count.Parse(strings.Trim(string(value), `"`))
		} else {
			var length span.Span
			err = json.Unmarshal(value, &length)
			c.Times[name] = length
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Change is Set for settings of any kind. If it refuses one, it changes none.
func (s *Service) Change(ctx context.Context, by audit.Origin, changes Changes) (settings.Settings, error) {
	if changes.MaxCertificates == 0 {
		return s.Set(ctx, by, changes.Times)
	}
	if _, err := s.apply(new(settings.Settings), by, changes.Times); err != nil {
		return s.Settings(), err
	}
	if err := s.checkLimit(ctx, changes.MaxCertificates); err != nil {
		return s.Settings(), err
	}
	err := s.limits.Update(ctx, func(stored *limits) ([]audit.Event, error) {
		return s.setLimit(stored, by, changes.MaxCertificates), nil
	})
	if err != nil {
		return s.Settings(), err
	}
	if _, err = s.Set(ctx, by, changes.Times); err != nil {
		err = fmt.Errorf("only max_certificates was set: %w", err)
	}
	return s.Settings(), err
}

func (s *Service) checkLimit(ctx context.Context, value int) error {
	if err := settings.MaxCertificates().Check(value); err != nil || s.config.Hubs == nil {
		return err
	}
	return s.config.Hubs.Require(ctx, limitsFeature)
}

func (s *Service) setLimit(to *limits, by audit.Origin, value int) []audit.Event {
	was := to.MaxCertificates
	if to.MaxCertificates = value; was == value {
		return nil
	}
	return []audit.Event{by.Did("settings.set", s.config.Now(), "%s from %d to %d", settings.MaxCertificates().Name, was, value)}
}

// seedLimits stores the given limit, unless one was ever written. While a Hub that lacks the setting is live it
// does nothing, so that an upgrade can go on.
func (s *Service) seedLimits(ctx context.Context) error {
	given := s.config.GivenMaxCertificates
	if given == 0 || s.limits.Version() > 0 {
		return nil
	}
	if err := s.checkLimit(ctx, given); fault.CodeOf(err) == fault.Conflict {
		return nil
	} else if err != nil {
		return err
	}
	first := defaultLimits()
	events := s.setLimit(&first, hub, given)
	_, err := s.limits.Seed(ctx, first, events...)
	return err
}

func openLimits(ctx context.Context, store Store) (*state.Document[limits], error) {
	return state.Open(ctx, store, "limits", defaultLimits)
}
