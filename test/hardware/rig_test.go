package hardware

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

var kinds = []ports.KeyKind{ports.FileKey, ports.TPMKey, ports.SealedKey, ports.PKCS11Key}

// machine is a host with both sorts of device.
type machine struct {
	chip  *swtpm.TPM
	token *softhsm.Token
}

func newMachine(t *testing.T) machine {
	t.Helper()
	return machine{swtpm.StartBlank(t), softhsm.New(t)}
}

func (m machine) store(kind ports.KeyKind) string {
	return string(map[ports.KeyKind]ports.KeyStore{
		ports.FileKey: "file", ports.TPMKey: m.chip.Store(), ports.SealedKey: m.chip.Store("mode=sealed"), ports.PKCS11Key: m.token.Store(),
	}[kind])
}

func in(store ports.KeyStore) string { return "--key-store=" + string(store) }

func scoutWith(t *testing.T, token *softhsm.Token) *programs.Scout {
	t.Helper()
	scout := programs.NewScout(t)
	scout.Env = []string{token.Env()}
	return scout
}

func hubWith(t *testing.T, token *softhsm.Token) *programs.Hub {
	t.Helper()
	hub := programs.NewHub(t)
	hub.Env = []string{token.Env()}
	return hub
}

// answers waits until a running Scout has answered a command, which it can do only over NATS.
func answers(hub *programs.Hub, scout *programs.Scout) {
	hub.Do("agent", "command", scout.Status().AgentID, "ping", "--timeout", rig.Timeout.String()).OK()
}

// awaitWarning waits until Scout's health has a warning with this text.
func awaitWarning(t *testing.T, scout *programs.Scout, text string) {
	t.Helper()
	rig.Eventually(t, "a warning about "+text, func() bool {
		for _, warning := range scout.Status().Warnings {
			if strings.Contains(warning.Message, text) {
				return true
			}
		}
		return false
	})
}

// keepsFiles returns a check that the identity's four files are as they are now.
func keepsFiles(t *testing.T, scout *programs.Scout) (check func()) {
	t.Helper()
	files := func() map[string]string {
		content := map[string]string{}
		for _, name := range []string{"agent.key", "agent.crt", "ca.crt", "state.json"} {
			content[name] = read(t, scout.File(name))
		}
		return content
	}
	before := files()
	return func() {
		t.Helper()
		if !maps.Equal(before, files()) {
			t.Error("the identity's files changed")
		}
	}
}

// ourKeys are the halves of the key pairs that the programs made in a token.
func ourKeys(token *softhsm.Token) []softhsm.Object {
	return slices.DeleteFunc(token.Objects(), func(o softhsm.Object) bool { return !strings.HasPrefix(o.Label, "scout-") })
}

func wantPairs(t *testing.T, token *softhsm.Token, want int) {
	t.Helper()
	if halves := ourKeys(token); len(halves) != 2*want {
		t.Fatalf("want %d key pairs of ours in the token, got %+v", want, halves)
	}
}

func wantNoHandles(t *testing.T, chip *swtpm.TPM) {
	t.Helper()
	if left := chip.Handles(); left != 0 {
		t.Errorf("the TPM is left with %d handles", left)
	}
}

// copyOf is the same data directory on another host.
func copyOf(t *testing.T, scout *programs.Scout) *programs.Scout {
	t.Helper()
	other := programs.NewScout(t)
	other.Env = scout.Env
	run(t, "", "cp", "-a", scout.Dir, other.Dir)
	return other
}

func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	rig.Need(t, args[0])
	return programs.Command{Args: args, Dir: dir}.Run(t).OK().Stdout
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	rig.OK(t, err)
	return string(content)
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	rig.OK(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
