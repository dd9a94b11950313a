package agent

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"cyphers.example/scout/app/agent/svids"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// The warnings that a Scout can have.
const (
	NotEnrolled         message.WarningCode = "not_enrolled"
	CertificateExpired  message.WarningCode = "certificate_expired"
	CertificateTooEarly message.WarningCode = "certificate_not_yet_valid"
	RotationOverdue     message.WarningCode = "rotation_overdue"
	RotationFailed      message.WarningCode = "rotation_failed"
	HubUnavailable      message.WarningCode = "hub_unavailable"
	NotConnected        message.WarningCode = "not_connected"
	PolicyBlocks        message.WarningCode = "policy_blocks_hub"
	PolicyRefused       message.WarningCode = "policy_refused"
	RevocationUnknown   message.WarningCode = "revocation_undetermined"
	PinsNotStored       message.WarningCode = "legacy_state"
	KeyStoreFailed      message.WarningCode = "key_store_failed"
	StorageFailed       message.WarningCode = "storage_failed"
	CleanupFailed       message.WarningCode = "cleanup_failed"
	ExportFailed        message.WarningCode = "export_failed"
	Revoked             message.WarningCode = "revoked"
	PolicyBehind        message.WarningCode = "policy_behind"
	SegmentDiffers      message.WarningCode = "segment_differs"
	IdentityNotStored   message.WarningCode = "identity_not_stored"
	IdentityRestored    message.WarningCode = "identity_restored"
)

// health holds the latest failure of each activity, until that activity succeeds. It is only output.
type health struct {
	log     *slog.Logger
	running func() bool
	// segment is the configured one.
	segment identity.Segment
	// hubPolicy is the version that the Hub last named.
	hubPolicy atomic.Int64
	// changed wakes the heartbeats.
	changed signal

	mu     sync.Mutex
	causes map[message.WarningCode]error
}

// record sets a warning, or with nil clears it. It logs only a change.
func (h *health) record(code message.WarningCode, err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	if code != Revoked && fault.IsRevoked(err) {
		_ = h.swap(code, nil)
		code = Revoked
	}
	// Without Run, only the failures of clean-up are logged: the caller gets the others as errors.
	logged := h.running() || code == CleanupFailed || code == ExportFailed
	logged = logged && (code == Revoked || !h.has(Revoked))
	switch before := h.swap(code, err); {
	case err == nil && before != nil:
		h.log.Info("warning cleared", "code", code)
	case err != nil && logged && (before == nil || before.Error() != err.Error()):
		h.log.Warn(err.Error(), "code", code, "hint", fault.HintOf(err))
	}
}

func (h *health) swap(code message.WarningCode, err error) (before error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	before, h.causes[code] = h.causes[code], err
	if (before == nil) != (err == nil) {
		trySend(h.changed, struct{}{})
	}
	return before
}

func (h *health) has(code message.WarningCode) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.causes[code] != nil
}

func (h *health) hubHasPolicy(version int64) {
	if h.hubPolicy.Swap(version) != version {
		trySend(h.changed, struct{}{})
	}
}

// warnings are first those that follow from an identity, which may be nil, and then the recorded ones.
// A revoked host has only that warning, since the others follow from it or are cured with it.
func (h *health) warnings(id *verifiedIdentity, now time.Time) []message.Warning {
	warnings := []message.Warning{}
	add := func(code message.WarningCode, cause error) {
		if cause != nil {
			warnings = append(warnings, message.WarningOf(code, cause))
		}
	}
	h.mu.Lock()
	causes := maps.Clone(h.causes)
	h.mu.Unlock()
	if add(Revoked, causes[Revoked]); len(warnings) > 0 {
		return warnings
	}
	if id != nil {
		add(checkDates(id.Cert, now))
		add(PolicyBlocks, id.permitsNATS(now))
		if id.State.CA.IsZero() {
			add(PinsNotStored, errNoPins.Hint("the next rotation stores them"))
		}
		if causes[PolicyRefused] == nil { // else it has arrived
			add(PolicyBehind, id.checkPolicyVersion(h.hubPolicy.Load()))
		}
		add(SegmentDiffers, checkSegment(h.segment, id.uri))
	}
	for _, code := range slices.Sorted(maps.Keys(causes)) {
		add(code, causes[code])
	}
	return warnings
}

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
	// PCRs is the selection that the key is bound to.
	PCRs attest.PCRs `json:"pcrs,omitzero"`
	// HubURLInUse is where this process last reached the enrollment port.
	HubURLInUse string `json:"hub_url_in_use,omitempty"`
	// Notices are worth fixing, and leave the host healthy.
	Notices []message.Warning `json:"notices,omitempty"`
	// Workloads are the identities of the host's services. All of their certificates last until WorkloadsValidUntil.
	Workloads           []svids.Status `json:"workloads,omitempty"`
	WorkloadsValidUntil time.Time      `json:"workloads_valid_until,omitzero"`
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
	route := a.cfg.addresses.lastRoute()
	notices := route.notices()
	workloads, inMemory := a.keeper.workloads.Status()
	if inMemory != nil {
		notices = append(notices, message.WarningOf(svids.InMemory, inMemory))
	}
	return Status{
		HubURLInUse: route.url, Notices: notices, Workloads: workloads, WorkloadsValidUntil: svids.FirstExpiry(workloads),
		AgentID: id.State.AgentID, Name: id.name(), URI: id.State.URI,
		Serial: pki.SerialOf(id.Cert), NotAfter: id.Cert.NotAfter, RotateAfter: rotateAfter(id.Cert).Truncate(time.Millisecond),
		KeyStore: id.location.Kind, PCRs: id.location.PCRs, HubURL: cmp.Or(a.cfg.HubURL, id.State.HubURL), Pins: id.pins(),
		PolicyVersion: id.policy.Version, PolicyExpiresAt: id.policy.ExpiresAt,
		Running: a.running.Load(), Connected: connected, Warnings: warnings,
	}
}

var errNoPins = fault.Trust.Errorf("state.json has no pins, so the CA in ca.crt is trusted as it stands")

func overdueAfter(cert *x509.Certificate) time.Time {
	return rotateAfter(cert).Add(pki.ValidityOf(cert).CheckInterval())
}

func checkDates(cert *x509.Certificate, now time.Time) (message.WarningCode, error) {
	const rotates = "`scout run` rotates by itself when it can reach the Hub; `scout rotate` shows what stops it"
	switch {
	case now.After(cert.NotAfter):
		return CertificateExpired, fault.Trust.Errorf("the certificate expired at %s, and this clock says %s", stamp(cert.NotAfter), stamp(now)).
			Hint(rotates + "; past the Hub's expiry_grace it takes a token and `scout enroll --replace`")
	case now.Before(cert.NotBefore):
		return CertificateTooEarly, pki.CheckCurrent("the certificate", cert, now)
	case now.After(overdueAfter(cert)):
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
