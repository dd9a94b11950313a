// Package programs builds scout and scout-hub, and runs them as their users do.
package programs

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

// Root returns the top of the source tree.
func Root(t testing.TB) string {
	t.Helper()
	root, err := findRoot()
	if err != nil {
		t.Fatal(err)
	}
	return root
}

// Dir returns the folder that holds both programs, built from this tree. With
// TEST_RACE_PROGRAMS set, they are built with the race detector.
func Dir(t testing.TB) string {
	t.Helper()
	dir, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

var findRoot = sync.OnceValues(func() (string, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	return filepath.Dir(strings.TrimSpace(string(module))), err
})

var build = sync.OnceValues(func() (string, error) {
	return buildInto("", func(_, _ string) ([]string, error) { return []string{"./cmd/scout", "./cmd/scout-hub"}, nil })
})

// buildInto shares one folder between test packages, so that only the first of them links.
func buildInto(suffix string, arguments func(root, dir string) ([]string, error)) (string, error) {
	root, err := findRoot()
	if err != nil {
		return "", err
	}
	race := fmt.Sprint("-race=", os.Getenv("TEST_RACE_PROGRAMS") != "")
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("scout-programs-%d-%.6x%s", os.Getuid(), sha256.Sum256([]byte(root+race)), suffix))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(dir + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	args, err := arguments(root, dir)
	if err != nil {
		return "", err
	}
	cmd := exec.Command("go", append([]string{"build", race, "-ldflags=-s -w", "-o", dir + "/"}, args...)...)
	cmd.Dir = root
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the programs: %w\n%s", err, output)
	}
	return dir, nil
}
