// Package hosttest runs a host's Scout in the test's own process: the real use cases on a real
// data directory, with a disk that can fail and clocks that can step.
package hosttest

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	enrollclient "cyphers.example/scout/adapters/enrollapi/client"
	"cyphers.example/scout/adapters/keystore"
	natsclient "cyphers.example/scout/adapters/nats/client"
	pkiclient "cyphers.example/scout/adapters/pkiapi/client"
	"cyphers.example/scout/adapters/statedir"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/programs"
)

// Settings are those that `scout enroll` would take from an invitation.
func Settings(t testing.TB, invitation programs.Invitation) agent.Settings {
	t.Helper()
	settings := agent.Settings{HubURL: invitation.HubURL, Token: lineage.Token(invitation.Token)}
	rig.OK(t, settings.Pins.CA.UnmarshalText([]byte(invitation.CA)))
	rig.OK(t, settings.Pins.Signer.UnmarshalText([]byte(invitation.Signer)))
	return settings
}

// Config wires a Scout as the scout program does, but for its directory. It logs nothing.
func Config(settings agent.Settings) agent.Config {
	boot := time.Now()
	return agent.Config{
		Settings: settings, Keys: keystore.New(),
		Hub: enrollclient.Dialer{}, Broker: natsclient.Dialer{}, CRLs: pkiclient.CRLs{},
		Now: time.Now, Uptime: func() time.Duration { return time.Since(boot) },
		Log: slog.New(slog.DiscardHandler),
	}
}

// Host is a machine, and the Scout process on it.
type Host struct {
	// Config takes effect at the next Restart.
	Config agent.Config
	// Skew moves the wall clock alone, and Slept moves both clocks.
	Skew, Slept atomic.Int64

	// These last as long as one process. Agent is nil while there is none.
	*agent.Agent
	Dir  *statedir.Dir
	Disk *faulty.Disk

	t     testing.TB
	files statedir.Files
}

// New returns a host with no process yet. It gets a temporary directory unless the settings name one.
func New(t testing.TB, settings agent.Settings) *Host {
	if settings.DataDir == "" {
		settings.DataDir = t.TempDir()
	}
	h := &Host{t: t, Config: Config(settings)}
	uptime := h.Config.Uptime
	h.Config.Now = func() time.Time { return time.Now().Add(time.Duration(h.Skew.Load() + h.Slept.Load())) }
	h.Config.Uptime = func() time.Duration { return uptime() + time.Duration(h.Slept.Load()) }
	t.Cleanup(h.Crash)
	return h
}

// Restart makes a new process, on a disk that works.
func (h *Host) Restart() *Host {
	h.t.Helper()
	h.Crash()
	dir, err := statedir.Open(h.Config.DataDir)
	rig.OK(h.t, err)
	dir.Intercept(func(files statedir.Files) statedir.Files {
		h.files = files
		return files
	})
	h.Dir, h.Config.Dir = dir, dir
	h.UseDisk(&faulty.Disk{})
	h.Agent = agent.New(h.Config)
	return h
}

// UseDisk replaces the disk under a process that is not writing.
func (h *Host) UseDisk(disk *faulty.Disk) {
	h.Disk = disk
	h.Dir.Intercept(func(statedir.Files) statedir.Files { return disk.Wrap(h.files) })
}

// Crash drops the process, if there is one, and gives up the directory's lock.
func (h *Host) Crash() {
	if h.Agent != nil {
		h.Dir.Close()
		h.Agent = nil
	}
}

// Start does what `scout run` does, until the test ends or calls stop, which returns Run's error.
func (h *Host) Start() (stop func() error) {
	ctx, cancel := context.WithCancel(h.t.Context())
	done, scout := make(chan error, 1), h.Agent
	go func() { done <- scout.Run(ctx, func() {}) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	h.t.Cleanup(func() { _ = stop() })
	return stop
}

// Stored is the identity that the next process would find.
func (h *Host) Stored() ports.HostIdentity {
	h.t.Helper()
	stored, err := statedir.Peek(h.Config.DataDir)
	rig.OK(h.t, err)
	return stored
}
