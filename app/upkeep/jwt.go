package upkeep

import (
	"cmp"
	"context"

	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/domain/span"
)

var jwtFeature = cluster.Feature{Name: "the settings jwt_issuer and jwt_lifetime", Level: 3}

// jwtSettings have a document of their own, for the same reason as limits.
type jwtSettings struct {
	Issuer   string    `json:"jwt_issuer"`
	Lifetime span.Span `json:"jwt_lifetime"`
}

func defaultJWT() jwtSettings {
	return jwtSettings{Lifetime: span.Span(settings.JWTLifetime().Default)}
}

// JWTChanges are new values for the settings of JWT-SVIDs. A nil one stays as it is.
type JWTChanges struct {
	Issuer   *string
	Lifetime *span.Span
}

func (s *Service) checkJWT(ctx context.Context, changes JWTChanges) error {
	if changes == (JWTChanges{}) {
		return nil
	}
	next := defaultJWT()
	s.setJWT(&next, hub, changes)
	if err := cmp.Or(settings.CheckIssuer(next.Issuer), settings.JWTLifetime().Check(next.Lifetime)); err != nil || s.config.Hubs == nil {
		return err
	}
	return s.config.Hubs.Require(ctx, jwtFeature)
}

func (s *Service) setJWT(to *jwtSettings, by audit.Origin, changes JWTChanges) (events []audit.Event) {
	if is := changes.Issuer; is != nil && *is != to.Issuer {
		events = append(events, by.Did("settings.set", s.config.Now(), "%s from %q to %q", settings.JWTIssuer, to.Issuer, *is))
		to.Issuer = *is
	}
	if is := changes.Lifetime; is != nil && *is != to.Lifetime {
		events = append(events, by.Did("settings.set", s.config.Now(), "%s from %s to %s", settings.JWTLifetime().Name, to.Lifetime, *is))
		to.Lifetime = *is
	}
	return events
}

func (s *Service) seedJWT(ctx context.Context) error {
	given := s.config.GivenJWT
	if given == (JWTChanges{}) {
		return nil
	}
	return seedLater(ctx, s.jwt, func() error { return s.checkJWT(ctx, given) },
		func(first *jwtSettings) []audit.Event { return s.setJWT(first, hub, given) })
}

func (s *Service) jwtWarnings() (warnings []message.Warning) {
	stored, given := s.jwt.Get(), s.config.GivenJWT
	if given.Issuer != nil && *given.Issuer != stored.Issuer {
		warnings = append(warnings, overruled(settings.JWTIssuer, cmp.Or(stored.Issuer, "''"), cmp.Or(*given.Issuer, "''")))
	}
	if given.Lifetime != nil && *given.Lifetime != stored.Lifetime {
		warnings = append(warnings, overruled(settings.JWTLifetime().Name, stored.Lifetime.String(), given.Lifetime.String()))
	}
	return warnings
}
