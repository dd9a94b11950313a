package agent

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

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

// health holds the latest failure of each activity, until that activity succeeds. It is only output.
type health struct {
	log     *slog.Logger
	running func() bool

	mu     sync.Mutex
	causes map[message.WarningCode]error
}

// record sets a warning, or with nil clears it. It logs only a change.
func (h *health) record(code message.WarningCode, err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	// Without Run, only the failures of clean-up are logged: the caller gets the others as errors.
	logged := h.running() || code == CleanupFailed || code == ExportFailed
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
	return before
}

// warnings are first those that follow from an identity, which may be nil, and then the recorded ones.
func (h *health) warnings(id *verifiedIdentity, now time.Time) []message.Warning {
	warnings := []message.Warning{}
	add := func(code message.WarningCode, cause error) {
		if cause != nil {
			warnings = append(warnings, message.WarningOf(code, cause))
		}
	}
	if id != nil {
		add(checkDates(id.Cert, now))
		add(PolicyBlocks, id.permitsNATS(now))
		if id.State.CA.IsZero() {
			add(PinsNotStored, errNoPins.Hint("the next rotation stores them"))
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, code := range slices.Sorted(maps.Keys(h.causes)) {
		add(code, h.causes[code])
	}
	return warnings
}
