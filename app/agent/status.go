package agent

import (
	"cmp"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// Status is a snapshot of a Scout. It holds no secret. The JSON names are a public contract.
type Status struct {
	AgentID     identity.AgentID `json:"agent_id"`
	Name        string           `json:"name"`
	URI         string           `json:"spiffe_id"`
	Serial      pki.Serial       `json:"serial"`
	NotAfter    time.Time        `json:"not_after"`
	RotateAfter time.Time        `json:"rotate_after"`
	KeyStore    ports.KeyKind    `json:"key_store"`
	HubURL      string           `json:"hub_url"`
	policy.Pins
	PolicyVersion   int64     `json:"policy_version"`
	PolicyExpiresAt time.Time `json:"policy_expires_at,omitzero"`
	Running         bool      `json:"running"`
	Connected       bool      `json:"connected"`
	// Warnings is never nil.
	Warnings []message.Warning `json:"warnings"`
}

// Status touches no device, and waits for nothing.
func (a *Agent) Status() Status { return a.status(a.held.Load()) }

func (a *Agent) status(h *held) Status {
	if h == nil {
		return Status{Running: a.running.Load(), HubURL: a.cfg.HubURL, Warnings: a.health.warnings()}
	}
	session, _ := a.uplink.get()
	return Status{
		AgentID: h.State.AgentID, Name: h.State.Name, URI: h.State.URI,
		Serial: pki.SerialOf(h.Cert), NotAfter: h.Cert.NotAfter, RotateAfter: h.rotateAfter().Truncate(time.Millisecond),
		KeyStore: h.home.Kind, HubURL: cmp.Or(a.cfg.HubURL, h.State.HubURL), Pins: h.pins(),
		PolicyVersion: h.policy.Version, PolicyExpiresAt: h.policy.ExpiresAt,
		Running: a.running.Load(), Connected: session != nil,
		Warnings: append(h.warnings(a.cfg.Now()), a.health.warnings()...),
	}
}

// warnings are those that follow from the identity and the time alone.
func (h *held) warnings(now time.Time) []message.Warning {
	warnings := []message.Warning{}
	add := func(code message.WarningCode, cause error) {
		if cause != nil {
			warnings = append(warnings, message.WarningOf(code, cause))
		}
	}
	add(h.datesFault(now))
	add(PolicyBlocks, h.permitsNATS(now))
	if h.State.CA.IsZero() {
		add(PinsNotStored, fault.Trust.Errorf("state.json has no pins, so the CA in ca.crt is trusted as it stands").Hint("the next rotation stores them"))
	}
	return warnings
}

// datesFault needs only the certificate.
func (h *held) datesFault(now time.Time) (message.WarningCode, error) {
	const rotates = "`scout run` rotates by itself when it can reach the Hub; `scout rotate` shows what stops it"
	switch {
	case now.After(h.Cert.NotAfter):
		return CertificateExpired, fault.Trust.Errorf("the certificate expired at %s, and this clock says %s", stamp(h.Cert.NotAfter), stamp(now)).Hint(rotates)
	case now.Before(h.Cert.NotBefore):
		return CertificateTooEarly, pki.CheckCurrent("the certificate", h.Cert, now)
	case now.After(h.rotateAfter().Add(h.validity().CheckInterval())):
		return RotationOverdue, fault.Trust.Errorf("rotation has been due since %s", stamp(h.rotateAfter())).Hint(rotates)
	}
	return "", nil
}

// Healthy fails unless the Scout is running, connected and free of warnings.
func (s Status) Healthy() error {
	switch {
	case len(s.Warnings) > 0:
		first := s.Warnings[0]
		first.Message = "unhealthy: " + first.Message
		return first.Err()
	case !s.Running:
		return fault.Unreachable.Errorf("unhealthy: `scout run` is not running").Hint("start it: `systemctl start scout`")
	case !s.Connected:
		return fault.Unreachable.Errorf("unhealthy: not connected to the Hub yet").Hint("check again shortly")
	}
	return nil
}
