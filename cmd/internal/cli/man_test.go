//go:build man

package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestEachCommandGetsAManPage(t *testing.T) {
	dir := t.TempDir()
	new(sample).run(t, "man "+dir).want(t, 0)
	page, err := os.ReadFile(filepath.Join(dir, "scout-hub-agent-show.1"))
	if err != nil || !strings.Contains(string(page), "--segment") {
		t.Errorf("got %q, %v", page, err)
	}
}
