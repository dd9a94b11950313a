package agent_test

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/adapters/statedir"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/faulty"
)

func value[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		rig.OK(t, err)
		return v
	}
}

func fails(t testing.TB, err error, kind fault.Kind, text string) {
	t.Helper()
	if fault.KindOf(err) != kind || !strings.Contains(err.Error()+" "+fault.HintOf(err), text) {
		t.Fatalf("got %v (kind %d, hint %q), want kind %d with %q", err, fault.KindOf(err), fault.HintOf(err), kind, text)
	}
}

// host is a machine: a real data directory, clocks that can step, and its current Scout process.
type host struct {
	*agent.Agent
	t      *testing.T
	cfg    agent.Config
	disk   *faulty.Disk
	device *device
	dir    *statedir.Dir
	// skew moves the wall clock alone, and slept both clocks.
	skew, slept atomic.Int64
}

func newHost(t *testing.T, hub *hub) *host {
	h, boot := &host{t: t, device: &device{Keys: keystore.New()}}, time.Now()
	h.cfg = agent.Config{
		Settings: agent.Settings{
			DataDir: t.TempDir(), HubURL: "https://hub.test:7443", Pins: hub.pins(),
			Token: lineage.Token(rand.Text()), Profile: identity.Profile{Hostname: "web1"},
		},
		Keys: h.device, Hub: hub, Broker: hub, Log: slog.New(slog.DiscardHandler),
		Now:    func() time.Time { return time.Now().Add(time.Duration(h.skew.Load() + h.slept.Load())) },
		Uptime: func() time.Duration { return time.Since(boot) + time.Duration(h.slept.Load()) },
	}
	t.Cleanup(func() { h.dir.Close() })
	return h.restart()
}

func enrolledHost(t *testing.T, hub *hub) *host {
	h := newHost(t, hub)
	rig.OK(t, h.enroll())
	return h
}

// restart makes a new process, with the settings as they now are and a sound disk.
func (h *host) restart() *host {
	if h.dir != nil {
		h.dir.Close()
	}
	h.dir, h.disk = value(statedir.Open(h.cfg.DataDir))(h.t), &faulty.Disk{}
	h.dir.Intercept(h.disk.Wrap)
	h.cfg.Dir = h.dir
	h.Agent = agent.New(h.cfg)
	return h
}

func (h *host) enroll() error {
	_, err := h.Enroll(h.t.Context())
	return err
}

func (h *host) open() error   { return h.Open(h.t.Context()) }
func (h *host) check() error  { return h.Check(h.t.Context()) }
func (h *host) rotate() error { return h.Rotate(h.t.Context(), "") }

// run starts Run, and returns a function that stops it and gives its error.
func (h *host) run() (stop func() error) {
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

func (h *host) stored() ports.HostIdentity { return value(statedir.Peek(h.cfg.DataDir))(h.t) }

func (h *host) files() map[string]string {
	files := map[string]string{}
	for _, entry := range value(os.ReadDir(h.cfg.DataDir))(h.t) {
		files[entry.Name()] = string(value(os.ReadFile(filepath.Join(h.cfg.DataDir, entry.Name())))(h.t))
	}
	return files
}

func (h *host) write(name string, content []byte) {
	rig.OK(h.t, os.WriteFile(filepath.Join(h.cfg.DataDir, name), content, 0o600))
}

func (h *host) editState(edit func(*ports.HostState)) {
	state := h.stored().State
	edit(&state)
	rig.OK(h.t, h.dir.SaveState(state))
}

// unchanged returns a check that the files are as they are now. Hidden ones count if asked for.
func (h *host) unchanged(hiddenToo bool) func() {
	snapshot := func() map[string]string {
		files := h.files()
		maps.DeleteFunc(files, func(name, _ string) bool { return !hiddenToo && name[0] == '.' })
		return files
	}
	before := snapshot()
	return func() {
		h.t.Helper()
		if after := snapshot(); !maps.Equal(before, after) {
			h.t.Errorf("the files changed, and are now %v", slices.Sorted(maps.Keys(after)))
		}
	}
}

func (h *host) warns(code message.WarningCode) {
	h.t.Helper()
	if warnings := h.Status().Warnings; !slices.ContainsFunc(warnings, func(w message.Warning) bool { return w.Code == code }) {
		h.t.Errorf("no warning %s among %v", code, warnings)
	}
}

func (h *host) healthy() {
	h.t.Helper()
	if err := h.Status().Healthy(); err != nil {
		h.t.Errorf("%v: %v", err, h.Status().Warnings)
	}
}

// device makes file keys fail as hardware does, and then counts the tries.
type device struct {
	ports.Keys
	trouble atomic.Pointer[fault.Error]
	tries   atomic.Int64
}

func (d *device) try() error {
	if err := d.trouble.Load(); err != nil {
		d.tries.Add(1)
		return err
	}
	return nil
}

func (d *device) Create(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) (ports.Key, error) {
	return d.wrap(d.Keys.Create(ctx, store, owner))
}

func (d *device) Open(ctx context.Context, ref ports.KeyRef) (ports.Key, error) {
	return d.wrap(d.Keys.Open(ctx, ref))
}

func (d *device) Locate(ref ports.KeyRef) (ports.KeyHome, error) {
	home, err := d.Keys.Locate(ref)
	if d.trouble.Load() != nil {
		home.Kind = ports.TPMKey
	}
	return home, err
}

func (d *device) wrap(key ports.Key, err error) (ports.Key, error) {
	if err = cmp.Or(d.try(), err); err != nil {
		return nil, err
	}
	return deviceKey{key, d}, nil
}

type deviceKey struct {
	ports.Key
	device *device
}

func (k deviceKey) Sign(random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	if err := k.device.try(); err != nil {
		return nil, err
	}
	return k.Key.Sign(random, digest, opts)
}

var (
	errAway = fault.KeyStore.Errorf("the device is away")
	errPIN  = fault.KeyStore.Errorf("wrong PIN").Code(fault.PINRejected)
)
