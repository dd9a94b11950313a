package agent_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/hosttest"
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

// scout is a host of a lyingHub, with its keys on a device that the tests can break.
type scout struct {
	*hosttest.Host
	t      *testing.T
	device *faulty.Device
}

func newHost(t *testing.T, hub *lyingHub) *scout {
	h := &scout{t: t, Host: hosttest.New(t, agent.Settings{
		HubURL: "https://hub.test:7443", Pins: hub.pins(), Token: hub.token(), Profile: identity.Profile{Hostname: "web1"},
	})}
	h.device = &faulty.Device{Keys: h.Config.Keys}
	h.Config.Keys, h.Config.Hub, h.Config.Broker, h.Config.CRLs = h.device, hub, hub, nil
	return h.restart()
}

func enrolledHost(t *testing.T, hub *lyingHub) *scout {
	h := newHost(t, hub)
	rig.OK(t, h.enroll())
	return h
}

func (h *scout) restart() *scout {
	h.Restart()
	return h
}

func (h *scout) enroll() error {
	_, err := h.Enroll(h.t.Context())
	return err
}

func (h *scout) open() error   { return h.Open(h.t.Context()) }
func (h *scout) check() error  { return h.Check(h.t.Context()) }
func (h *scout) rotate() error { return h.Rotate(h.t.Context(), "") }

func (h *scout) files() map[string]string {
	files := map[string]string{}
	for _, entry := range value(os.ReadDir(h.Config.DataDir))(h.t) {
		files[entry.Name()] = string(value(os.ReadFile(filepath.Join(h.Config.DataDir, entry.Name())))(h.t))
	}
	return files
}

func (h *scout) write(name string, content []byte) {
	rig.OK(h.t, os.WriteFile(filepath.Join(h.Config.DataDir, name), content, 0o600))
}

func (h *scout) editState(edit func(*ports.HostState)) {
	state := h.Stored().State
	edit(&state)
	rig.OK(h.t, h.Dir.SaveState(state))
}

// unchanged returns a check that the files are as they are now. Hidden ones count if asked for.
func (h *scout) unchanged(hiddenToo bool) func() {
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

func (h *scout) warns(code message.WarningCode) {
	h.t.Helper()
	if warnings := h.Status().Warnings; !slices.ContainsFunc(warnings, func(w message.Warning) bool { return w.Code == code }) {
		h.t.Errorf("no warning %s among %v", code, warnings)
	}
}

func (h *scout) healthy() {
	h.t.Helper()
	if err := h.Status().Healthy(); err != nil {
		h.t.Errorf("%v: %v", err, h.Status().Warnings)
	}
}

var (
	errUnavailable = fault.KeyStore.Errorf("the device is unavailable")
	errPIN         = fault.KeyStore.Errorf("wrong PIN").Code(fault.PINRejected)
)
