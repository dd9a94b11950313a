package succession

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// pins are as `fingerprint`, `ca status` and `scout status` print them.
type pins struct {
	CA     string `json:"ca_fingerprint"`
	Signer string `json:"policy_signer_fp"`
}

// authority is what `ca status --json` prints.
type authority struct {
	pins
	CAs, Signers []holder
	Warnings     []warning
}

type holder struct {
	Fingerprint, Stage string
	KeyFile            string    `json:"key_file"`
	NotAfter           time.Time `json:"not_after"`
	Agents             int
	Stragglers         []struct{ Name string }
}

type warning struct{ Code, Message string }

func (a authority) warns(code string) bool {
	return slices.ContainsFunc(a.Warnings, func(w warning) bool { return w.Code == code })
}

func authorityOf(hub *programs.Hub) authority {
	return programs.JSON[authority](hub.Do("ca", "status", "--json"))
}

// awaitVacated waits until no agent is on a former CA. A host has moved before the Hub sees it do so.
func awaitVacated(t *testing.T, hub *programs.Hub) {
	t.Helper()
	rig.Eventually(t, "the former CAs to be unused", func() bool {
		return !slices.ContainsFunc(authorityOf(hub).CAs, func(ca holder) bool { return ca.Stage == "former" && ca.Agents > 0 })
	})
}

func rootKey(hub *programs.Hub) string { return filepath.Join(hub.Dir, "root.key") }

// backUp returns the backup's path.
func backUp(hub *programs.Hub) string {
	path := hub.Dir + ".backup"
	hub.Do("backup", path).OK()
	return path
}

// switchTo moves to the "ca" or "signer" that the flags prepare, and returns the new pins.
func switchTo(hub *programs.Hub, what string, flags ...string) pins {
	hub.Do(append([]string{what, "prepare"}, flags...)...).OK()
	backUp(hub)
	return programs.JSON[pins](hub.Do(what, "switch", "--json"))
}

func switchCA(hub *programs.Hub) pins { return switchTo(hub, "ca", "--root-key", rootKey(hub)) }

func ping(hub *programs.Hub, agent string) {
	hub.Do("agent", "command", agent, "ping", "--timeout", rig.Timeout.String()).OK()
}

func read(path string) string { return string(rig.Must(os.ReadFile(path))) }

func tempFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	rig.Check(os.WriteFile(path, []byte(content), 0o600))
	return path
}
