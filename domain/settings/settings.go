// Package settings holds what operators can change on a running Hub.
package settings

import (
	"strings"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
)

// Settings apply to every Hub of a deployment, without a restart.
type Settings struct {
	CertLifetime      span.Span `json:"cert_lifetime"`
	TokenTTL          span.Span `json:"token_ttl"`
	HeartbeatInterval span.Span `json:"heartbeat_interval"`
	ExpiryGrace       span.Span `json:"expiry_grace"`
	AuditRetention    span.Span `json:"audit_retention"`
	// MaxCertificates is 0 for no limit, as on a Hub that lacks the setting.
	// It is a string in JSON, as every setting is.
	MaxCertificates int `json:"max_certificates,omitzero,string"`
	// JWTLifetime is 0 on a Hub that lacks the setting.
	JWTLifetime span.Span `json:"jwt_lifetime,omitzero"`
	JWTIssuer   string    `json:"jwt_issuer,omitempty"`
	// SessionTTL is 0 on a Hub that lacks the setting.
	SessionTTL span.Span `json:"session_ttl,omitzero"`
}

// Name is a setting's name in JSON and in a config file.
type Name string

// Setting describes one of the settings.
type Setting struct {
	Name              Name
	Meaning           string
	Default, Min, Max time.Duration
	field             func(*Settings) *span.Span
}

// All describes every setting that is a time.
func All() []Setting {
	return []Setting{
		{"cert_lifetime", "life of a Scout's certificate", 47 * span.Day, 10 * time.Second, 2*span.Year + span.Day,
			func(s *Settings) *span.Span { return &s.CertLifetime }},
		{"token_ttl", "life of a token made without --ttl", time.Hour, time.Second, 10 * span.Year,
			func(s *Settings) *span.Span { return &s.TokenTTL }},
		{"heartbeat_interval", "time between a Scout's heartbeats", 30 * time.Second, time.Second, time.Hour,
			func(s *Settings) *span.Span { return &s.HeartbeatInterval }},
		{"expiry_grace", "how long an expired certificate can still rotate", 180 * span.Day, 0, 20 * span.Year,
			func(s *Settings) *span.Span { return &s.ExpiryGrace }},
		{"audit_retention", "how long audit events are kept", span.Year, time.Second, 100 * span.Year,
			func(s *Settings) *span.Span { return &s.AuditRetention }},
	}
}

// SessionTTL describes Settings.SessionTTL. All leaves it out, since the first release lacks it.
func SessionTTL() Setting {
	return Setting{"session_ttl", "life of an operator's session, from the next login", 12 * time.Hour, time.Second, 30 * span.Day,
		func(s *Settings) *span.Span { return &s.SessionTTL }}
}

// Defaults are the settings of a Hub that was given none.
func Defaults() Settings {
	defaults := Settings{MaxCertificates: MaxCertificates().Default, JWTLifetime: span.Span(JWTLifetime().Default), SessionTTL: span.Span(SessionTTL().Default)}
	for _, setting := range All() {
		*setting.field(&defaults) = span.Span(setting.Default)
	}
	return defaults
}

// Of returns this setting's value.
func (s Setting) Of(settings Settings) span.Span { return *s.field(&settings) }

// Check refuses a value outside the setting's limits.
func (s Setting) Check(value span.Span) error {
	if value.Duration() < s.Min || value.Duration() > s.Max {
		return fault.Usage.Errorf("%s cannot be %s", s.Name, value).Code(fault.Malformed).
			Hint("use from %s to %s", span.Span(s.Min), span.Span(s.Max))
	}
	return nil
}

// Set changes one setting, within its limits. The name may be spelled as its flag is.
func (s *Settings) Set(name Name, value span.Span) error {
	var names []string
	for _, setting := range All() {
		names = append(names, string(setting.Name))
		if string(setting.Name) != strings.ReplaceAll(string(name), "-", "_") {
			continue
		}
		if err := setting.Check(value); err != nil {
			return err
		}
		*setting.field(s) = value
		return nil
	}
	return fault.Usage.Errorf("there is no setting %.80q", name).Code(fault.Malformed).
		Hint("the settings are %s, %s, %s, %s, %s", strings.Join(names, ", "), MaxCertificates().Name, JWTLifetime().Name, JWTIssuer, SessionTTL().Name)
}
