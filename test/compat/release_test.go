//go:build compat

package compat

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// version is a source tree and the programs built from it: a release's, or today's.
type version struct {
	name     string
	src, bin string
}

func today(t *testing.T) version {
	t.Helper()
	return version{name: "today", src: programs.Root(t), bin: programs.Dir(t)}
}

// eachRelease runs a parallel subtest for each release.
func eachRelease(t *testing.T, test func(t *testing.T, release version)) {
	t.Parallel()
	list, err := os.ReadFile("releases.txt")
	rig.OK(t, err)
	var commits []string
	for line := range strings.Lines(string(list)) {
		line, _, _ = strings.Cut(line, "#")
		commits = append(commits, strings.Fields(line)...)
	}
	if len(commits) == 0 {
		t.Fatal("releases.txt names no commit")
	}
	for _, commit := range commits {
		t.Run(commit, func(t *testing.T) {
			t.Parallel()
			release, err := releases.get(commit, func() (version, error) { return buildRelease(programs.Root(t), commit) })
			rig.OK(t, err)
			test(t, release)
		})
	}
}

var releases memo[version]

// memo computes the value of each key once, for all the tests that ask.
type memo[T any] struct{ byKey sync.Map }

func (m *memo[T]) get(key string, compute func() (T, error)) (T, error) {
	once, _ := m.byKey.LoadOrStore(key, sync.OnceValues(compute))
	return once.(func() (T, error))()
}

// buildRelease always uses the same folder for a commit, since Go's build cache is keyed by path.
func buildRelease(repository, commit string) (version, error) {
	hash, err := output(repository, "git", "rev-parse", "--verify", commit+"^{commit}")
	if err != nil {
		return version{}, fmt.Errorf("the release %s is not in this tree's git history: use a full clone, or run `git fetch --unshallow`: %w", commit, err)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return version{}, err
	}
	dir := filepath.Join(cache, "scout-releases", hash)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return version{}, err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if err := lock.Lock(); err != nil {
		return version{}, err
	}
	defer lock.Close()

	release := version{name: commit, src: filepath.Join(dir, "src"), bin: filepath.Join(dir, "bin")}
	if _, err := os.Stat(release.src); err != nil {
		if err := extract(repository, hash, release.src); err != nil {
			return version{}, err
		}
	}
	_, err = output(release.src, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", release.bin+"/", "./cmd/scout", "./cmd/scout-hub")
	return release, err
}

// extract writes a commit's files to a folder, which appears whole or not at all.
func extract(repository, hash, to string) error {
	scratch, err := os.MkdirTemp(filepath.Dir(to), "extract")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if _, err := output(repository, "git", "archive", "--prefix=src/", "--output", filepath.Join(scratch, "src.tar"), hash); err != nil {
		return err
	}
	if _, err := output(scratch, "tar", "-xf", "src.tar"); err != nil {
		return err
	}
	return os.Rename(filepath.Join(scratch, "src"), to)
}

// output runs a tool with no timeout, since a first build can take minutes.
func output(dir string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(stdout)), nil
}

func TestAShallowCloneIsToldToFetchTheHistory(t *testing.T) {
	t.Parallel()
	origin, clone := t.TempDir(), t.TempDir()
	git := func(args ...string) string {
		said, err := output(origin, append([]string{"git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"}, args...)...)
		rig.OK(t, err)
		return said
	}
	git("init")
	git("commit", "--allow-empty", "--message=first")
	first := git("rev-parse", "HEAD")
	git("commit", "--allow-empty", "--message=second")
	git("clone", "--depth=1", "file://"+origin, clone)

	if _, err := buildRelease(clone, first); err == nil || !strings.Contains(err.Error(), "git fetch --unshallow") {
		t.Errorf("got %v", err)
	}
}
