package upkeep

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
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
	JWT             JWTChanges
	// SessionTTL is nil to leave it as it is.
	SessionTTL *span.Span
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
	if c.JWT.Lifetime != nil {
		byName[settings.JWTLifetime().Name] = fmt.Appendf(nil, "%q", *c.JWT.Lifetime)
	}
	if c.SessionTTL != nil {
		byName[settings.SessionTTL().Name] = fmt.Appendf(nil, "%q", *c.SessionTTL)
	}
	if c.JWT.Issuer != nil {
		byName[settings.JWTIssuer], _ = json.Marshal(c.JWT.Issuer) // a string always encodes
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
		switch count := settings.MaxCertificates(); settings.Name(strings.ReplaceAll(string(name), "-", "_")) {
		case count.Name:
			c.MaxCertificates, err = count.Parse(strings.Trim(string(value), `"`))
		case settings.JWTIssuer:
			err = json.Unmarshal(value, &c.JWT.Issuer)
		case settings.JWTLifetime().Name:
			err = json.Unmarshal(value, &c.JWT.Lifetime)
		case settings.SessionTTL().Name:
			err = json.Unmarshal(value, &c.SessionTTL)
		default:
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
	_, err := s.apply(new(settings.Settings), by, changes.Times)
	if err == nil && changes.MaxCertificates != 0 {
		err = s.checkLimit(ctx, changes.MaxCertificates)
	}
	if err == nil {
		err = s.checkJWT(ctx, changes.JWT)
	}
	if err == nil && changes.SessionTTL != nil {
		err = s.checkSessionTTL(ctx, *changes.SessionTTL)
	}
	before := s.Settings()
	if err == nil && changes.SessionTTL != nil {
		err = s.sessions.Update(ctx, func(stored *sessionSettings) ([]audit.Event, error) {
			return s.setSessionTTL(stored, by, *changes.SessionTTL), nil
		})
	}
	if err == nil && changes.MaxCertificates != 0 {
		err = s.limits.Update(ctx, func(stored *limits) ([]audit.Event, error) {
			return s.setLimit(stored, by, changes.MaxCertificates), nil
		})
	}
	if err == nil && changes.JWT != (JWTChanges{}) {
		err = s.jwt.Update(ctx, func(stored *jwtSettings) ([]audit.Event, error) { return s.setJWT(stored, by, changes.JWT), nil })
	}
	if err == nil {
		_, err = s.Set(ctx, by, changes.Times)
	}
	if err != nil && s.Settings() != before {
		err = fmt.Errorf("only some of the settings were set: %w", err)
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

func (s *Service) seedLimits(ctx context.Context) error {
	given := s.config.GivenMaxCertificates
	if given == 0 {
		return nil
	}
	return seedLater(ctx, s.limits, func() error { return s.checkLimit(ctx, given) },
		func(first *limits) []audit.Event { return s.setLimit(first, hub, given) })
}

func openLimits(ctx context.Context, store Store) (*state.Document[limits], error) {
	return state.Open(ctx, store, "limits", defaultLimits)
}
