package crash_test

import (
	"context"
	"testing"

	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/hosttest"
	"cyphers.example/scout/test/rig/programs"
)

// sharedHost is a data directory that the built program uses, and also a Scout in this process,
// whose disk and clock can go wrong.
type sharedHost struct {
	*hosttest.Host
	t       *testing.T
	program *programs.Scout
}

func newHost(t *testing.T, invitation programs.Invitation, store ports.KeyStore) *sharedHost {
	program, settings := programs.NewScout(t), hosttest.Settings(t, invitation)
	settings.DataDir, settings.KeyStore = program.Dir, store
	return &sharedHost{hosttest.New(t, settings), t, program}
}

type work func(context.Context, *agent.Agent) error

// live does work in a new process. Only the directory and the device outlast it.
func (h *sharedHost) live(disk *faulty.Disk, work work) error {
	h.Config.Keys = keystore.New()
	h.Restart().UseDisk(disk)
	defer h.Crash()
	return work(h.t.Context(), h.Agent)
}

func enroll(ctx context.Context, scout *agent.Agent) error {
	_, err := scout.Enroll(ctx)
	return err
}

func rotate(ctx context.Context, scout *agent.Agent) error {
	if err := scout.Open(ctx); err != nil {
		return err
	}
	return scout.Rotate(ctx, "")
}

func reset(ctx context.Context, scout *agent.Agent) error { return scout.Reset(ctx) }

// start does what `scout run` does first. Its check shows the certificate and key to the Hub.
func start(ctx context.Context, scout *agent.Agent) error {
	if err := enroll(ctx, scout); err != nil {
		return err
	}
	return scout.Check(ctx)
}
