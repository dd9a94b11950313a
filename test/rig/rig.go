// Package rig holds what tests all over the tree need: outside programs,
// waits, free ports and short paths. Its subpackages start the real servers and devices.
package rig

import (
	"os"
	"os/exec"
	"testing"
	"time"
)

// Timeout is how long a test waits for something that should happen at once.
// It is generous because only a failing test waits it out.
const Timeout = 90 * time.Second

// Need skips the test unless every program is installed. Under CI it fails instead.
func Need(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err == nil {
			continue
		}
		if os.Getenv("CI") != "" {
			t.Fatalf("%s is not installed, and CI skips nothing", program)
		}
		t.Skipf("%s is not installed", program)
	}
}

// Eventually waits until done reports true, and fails the test if it never does.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up after %s waiting for: %s", Timeout, what)
		}
		time.Sleep(pause)
	}
}

// ShortTempDir is t.TempDir with a path that leaves room for a Unix socket's name.
func ShortTempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "scout")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := os.RemoveAll(dir); err != nil {
			t.Error(err)
		}
	})
	return dir
}
