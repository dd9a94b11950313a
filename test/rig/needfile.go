package rig

import (
	"os"
	"path/filepath"
	"testing"
)

// NeedFile is Need for a library. It returns the first path that matches a pattern.
func NeedFile(t testing.TB, pattern string) string {
	t.Helper()
	paths := Must(filepath.Glob(pattern))
	if len(paths) == 0 {
		if os.Getenv("CI") != "" {
			t.Fatalf("%s is not installed, and CI skips nothing", pattern)
		}
		t.Skipf("%s is not installed", pattern)
	}
	return paths[0]
}
