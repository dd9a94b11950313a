//go:build cgo

package pkcs11

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"cyphers.example/scout/adapters/internal/durable"
)

// notes is a directory that remembers rejected PINs across restarts, or empty for none. A note
// holds only when the PIN's file was saved: even a hash would give a short PIN away.
type notes struct {
	dir      string
	readOnly bool
}

func (n notes) entry(p place, try attempt) (path, content string) {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", try.label, try.serial, p.pinFile))
	return filepath.Join(n.dir, fmt.Sprintf(".pin-rejected-%x", sum[:8])), fmt.Sprintln(try.pin.saved)
}

func (n notes) has(p place, try attempt) bool {
	if n.dir == "" {
		return false
	}
	path, content := n.entry(p, try)
	noted, _ := os.ReadFile(path) // an unreadable note must not keep a right PIN out
	return string(noted) == content
}

func (n notes) add(p place, try attempt) {
	if n.dir == "" || n.readOnly {
		return
	}
	path, content := n.entry(p, try)
	if err := durable.WriteFile(path, []byte(content), 0o600); err != nil {
		slog.Warn("a restart will send the rejected PIN again", "error", err)
	}
}
