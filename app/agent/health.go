package agent

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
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
)

// health holds the latest failure of each activity, until that activity next succeeds.
type health struct {
	mu     sync.Mutex
	causes map[message.WarningCode]error
}

// note records how an activity went, and logs only what is new.
func (a *Agent) note(code message.WarningCode, err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	before := a.health.cause(code)
	a.health.set(code, err)
	switch {
	case err == nil && before != nil:
		a.cfg.Log.Info("put right", "code", code)
	case err != nil && (before == nil || before.Error() != err.Error()) && (a.running.Load() || code == CleanupFailed || code == ExportFailed):
		// Without Run, the caller gets the error itself.
		a.cfg.Log.Warn(err.Error(), "code", code, "hint", fault.HintOf(err))
	}
}

func (h *health) set(code message.WarningCode, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case err == nil:
		delete(h.causes, code)
	case h.causes == nil:
		h.causes = map[message.WarningCode]error{code: err}
	default:
		h.causes[code] = err
	}
}

func (h *health) cause(code message.WarningCode) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.causes[code]
}

func (h *health) has(codes ...message.WarningCode) bool {
	return slices.ContainsFunc(codes, func(code message.WarningCode) bool { return h.cause(code) != nil })
}

func (h *health) warnings() []message.Warning {
	h.mu.Lock()
	defer h.mu.Unlock()
	warnings := []message.Warning{}
	for _, code := range slices.Sorted(maps.Keys(h.causes)) {
		warnings = append(warnings, message.WarningOf(code, h.causes[code]))
	}
	return warnings
}
