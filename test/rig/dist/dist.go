// Package dist makes a release of the tree, once for all the test packages that need one.
package dist

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gofrs/flock"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// Version is the release's tag.
const Version = "v7.8.9-rc1"

// Release is what a fresh clone makes. The clone is gone, and tests must not change the files.
type Release struct {
	// Dir holds what `make dist` wrote.
	Dir string
	// DestDir holds what `make install PREFIX=/opt/scout` wrote.
	DestDir string
}

// Deb returns the path of a program's Debian package.
func (r Release) Deb(program string) string {
	return filepath.Join(r.Dir, program+"_7.8.9~rc1_"+runtime.GOARCH+".deb")
}

// Make releases the tree as it is now, committed or not. It keeps the result until the tree or Go changes.
func Make(t testing.TB) Release {
	t.Helper()
	rig.Need(t, "git", "make", "objdump")
	root, origin := programs.Root(t), t.TempDir()
	run(t, root, "cp", "-R", "adapters", "app", "cmd", "domain", "ports", ".gitignore", "Makefile", "go.mod", "go.sum", origin)
	run(t, origin, "sh", "-ec", "git init; git add .; git -c user.name=test -c user.email=test commit -m Release; git tag "+Version)
	source := runtime.Version() + " " + run(t, origin, "git", "rev-parse", "HEAD^{tree}")

	dir := filepath.Join(os.TempDir(), fmt.Sprintf("scout-dist-%d-%.6x", os.Getuid(), sha256.Sum256([]byte(root))))
	release, stamp := Release{Dir: filepath.Join(dir, "dist"), DestDir: filepath.Join(dir, "installed")}, filepath.Join(dir, "source")
	lock := flock.New(dir + ".lock")
	rig.Check(lock.Lock())
	defer lock.Close()
	if made, _ := os.ReadFile(stamp); string(made) == source {
		return release
	}
	rig.Check(os.RemoveAll(dir))
	rig.Check(os.Mkdir(dir, 0o755))
	clone := t.TempDir()
	run(t, clone, "git", "clone", "file://"+origin, ".")
	run(t, clone, "make", "install", "dist", "DESTDIR="+release.DestDir, "PREFIX=/opt/scout")
	run(t, clone, "sh", "-ec", `mv dist "$0"; rm -rf ./*`, release.Dir)
	rig.Check(os.WriteFile(stamp, []byte(source), 0o644))
	return release
}

// run runs a command for as long as it takes, which with a cold cache is minutes.
func run(t testing.TB, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "GIT_") || strings.HasPrefix(entry, "MAKE") || strings.HasPrefix(entry, "VERSION=")
	})
	cmd.Env = append(cmd.Env, "GIT_CONFIG_GLOBAL="+os.DevNull)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", args, err, output)
	}
	return string(output)
}
