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

// rejectionFile names the file that records a rejected PIN across restarts. It holds only the PIN
// file's modification time, since even a hash would reveal a short PIN.
func (s Store) rejectionFile(p location, try attempt) (path, content string) {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", try.label, try.serial, p.pinFile))
	return filepath.Join(s.DataDir, fmt.Sprintf(".pin-rejected-%x", sum[:8])), fmt.Sprintln(try.pin.saved)
}

func (s Store) wasRejected(p location, try attempt) bool {
	if s.DataDir == "" {
		return false
	}
	path, content := s.rejectionFile(p, try)
	recorded, _ := os.ReadFile(path) // an unreadable record must not block a correct PIN
	return string(recorded) == content
}

func (s Store) recordRejection(p location, try attempt) {
	if s.DataDir == "" || s.ReadOnly {
		return
	}
	path, content := s.rejectionFile(p, try)
	if err := durable.WriteFile(path, []byte(content), 0o600); err != nil {
		slog.Warn("a restart will send the rejected PIN again", "error", err)
	}
}
