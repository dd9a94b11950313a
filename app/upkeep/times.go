package upkeep

import (
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/domain/span"
)

// times is the settings document. The first release rewrites it, so later settings are stored elsewhere.
type times struct {
	CertLifetime      span.Span `json:"cert_lifetime"`
	TokenTTL          span.Span `json:"token_ttl"`
	HeartbeatInterval span.Span `json:"heartbeat_interval"`
	ExpiryGrace       span.Span `json:"expiry_grace"`
	AuditRetention    span.Span `json:"audit_retention"`
}

func defaultTimes() times { return timesOf(settings.Defaults()) }

func timesOf(s settings.Settings) times {
	return times{s.CertLifetime, s.TokenTTL, s.HeartbeatInterval, s.ExpiryGrace, s.AuditRetention}
}

func (t times) settings() settings.Settings {
	return settings.Settings{
		CertLifetime: t.CertLifetime, TokenTTL: t.TokenTTL, HeartbeatInterval: t.HeartbeatInterval,
		ExpiryGrace: t.ExpiryGrace, AuditRetention: t.AuditRetention,
	}
}
