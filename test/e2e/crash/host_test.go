package crash_test

import (
	"context"
	"log/slog"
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
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/programs"
)

// host is Scout wired as the program wires it, but in this process, where its disk and its clock can go wrong.
type host struct {
	t *testing.T
	*programs.Scout
	settings agent.Settings
	skew     time.Duration
}

func newHost(t *testing.T, invitation programs.Invitation, store ports.KeyStore) *host {
	h := &host{t: t, Scout: programs.NewScout(t)}
	h.settings = agent.Settings{DataDir: h.Dir, HubURL: invitation.HubURL, Token: lineage.Token(invitation.Token), KeyStore: store}
	must(t, "the CA pin", h.settings.Pins.CA.UnmarshalText([]byte(invitation.CA)))
	must(t, "the signer's pin", h.settings.Pins.Signer.UnmarshalText([]byte(invitation.Signer)))
	return h
}

type work func(context.Context, *agent.Agent) error

// live is one life of the process: nothing but the directory and the device outlasts it.
func (h *host) live(disk *faulty.Disk, work work) error {
	dir, err := statedir.Open(h.Dir)
	must(h.t, "opening the directory", err)
	defer dir.Close()
	dir.Intercept(disk.Wrap)
	born := time.Now()
	return work(h.t.Context(), agent.New(agent.Config{
		Settings: h.settings, Dir: dir, Keys: keystore.New(),
		Hub: enrollclient.Dialer{}, Broker: natsclient.Dialer{}, CRLs: pkiclient.CRLs{},
		Now: func() time.Time { return time.Now().Add(h.skew) }, Uptime: func() time.Duration { return time.Since(born) },
		Log: slog.New(slog.DiscardHandler),
	}))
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
