// Package systemd tells the service manager that a program is ready, alive or stopping.
// Outside a Type=notify service it does nothing.
package systemd

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"cyphers.example/scout/domain/fault"
)

// Run reports the program ready, feeds the watchdog for as long as alive says so, and
// reports it stopping when ctx ends. Alive should be false only for what a restart
// would cure, such as a stuck loop, and never for an outage elsewhere.
func Run(ctx context.Context, alive func() bool) {
	notify(daemon.SdNotifyReady)
	defer notify(daemon.SdNotifyStopping)

	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		slog.Warn("cannot read systemd's watchdog settings", "error", err)
	}
	// Notify three times within the limit, so that one may be missed. A limit of 0 never ticks.
	ticks := time.Tick(limit / 3)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			if alive() {
				notify(daemon.SdNotifyWatchdog)
			}
		}
	}
}

func notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		slog.Warn("cannot notify systemd", "state", state, "error", err)
	}
}

// Restartable makes systemd retry a failure that can heal, such as an HSM that boots late, by giving
// it the exit code for "unreachable". The units do not restart on a key store's own code, which a
// wrong PIN shares. Outside a service, err is unchanged.
func Restartable(err error) error {
	if os.Getenv("NOTIFY_SOCKET") == "" || has(err, fault.PINRejected) || !has(err, fault.DeviceUnavailable) && !has(err, fault.NotCurrent) {
		return err
	}
	return fault.Unreachable.Errorf("%w", err)
}

// has looks at every cause, since a Hub reports on all its keys at once.
func has(err error, code fault.Code) bool {
	switch wrapper := err.(type) { //nolint:errorlint // this is the walk
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(wrapper.Unwrap(), func(cause error) bool { return has(cause, code) })
	case interface{ Unwrap() error }:
		return fault.CodeOf(err) == code || has(wrapper.Unwrap(), code)
	}
	return false
}
