package agent

import (
	"cmp"
	"crypto/x509"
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
func (a *Agent) Status() Status {
	id := a.keeper.current.get()
	// A warning is cleared before the connection shows, so a connected Scout is never also not_connected.
	connected := a.session.conn.get() != nil
	warnings := a.health.warnings(id, a.cfg.Now())
	if id == nil {
		return Status{Running: a.running.Load(), HubURL: a.cfg.HubURL, Warnings: warnings}
	}
	return Status{
		AgentID: id.State.AgentID, Name: id.State.Name, URI: id.State.URI,
		Serial: pki.SerialOf(id.Cert), NotAfter: id.Cert.NotAfter, RotateAfter: rotateAfter(id.Cert).Truncate(time.Millisecond),
		KeyStore: id.location.Kind, HubURL: cmp.Or(a.cfg.HubURL, id.State.HubURL), Pins: id.pins(),
		PolicyVersion: id.policy.Version, PolicyExpiresAt: id.policy.ExpiresAt,
		Running: a.running.Load(), Connected: connected, Warnings: warnings,
	}
}

var errNoPins = fault.Trust.Errorf("state.json has no pins, so the CA in ca.crt is trusted as it stands")

func checkDates(cert *x509.Certificate, now time.Time) (message.WarningCode, error) {
	const rotates = "`scout run` rotates by itself when it can reach the Hub; `scout rotate` shows what stops it"
	switch {
	case now.After(cert.NotAfter):
		return CertificateExpired, fault.Trust.Errorf("the certificate expired at %s, and this clock says %s", stamp(cert.NotAfter), stamp(now)).Hint(rotates)
	case now.Before(cert.NotBefore):
		return CertificateTooEarly, pki.CheckCurrent("the certificate", cert, now)
	case now.After(rotateAfter(cert).Add(pki.ValidityOf(cert).CheckInterval())):
		return RotationOverdue, fault.Trust.Errorf("rotation has been due since %s", stamp(rotateAfter(cert))).Hint(rotates)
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
