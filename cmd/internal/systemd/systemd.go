// Package systemd tells the service manager that a program is ready, alive or stopping.
// Outside a Type=notify service it does nothing.
package systemd

import (
	"context"
	"log/slog"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"cyphers.example/scout/domain/text"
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

// Status sets the line that `systemctl status` shows.
func Status(line string) { notify("STATUS=" + text.Printable(line)) }

func notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		slog.Warn("cannot notify systemd", "state", state, "error", err)
	}
}
