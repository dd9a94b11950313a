package packaging

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

const (
	configPath = "etc/scout/config.toml"
	dataPath   = "opt/cyphers/data"
)

func read(path ...string) string { return string(rig.Must(os.ReadFile(filepath.Join(path...)))) }

func write(t *testing.T, path, content string, mode fs.FileMode) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), mode); err != nil {
		t.Fatal(err)
	}
	return path
}

func run(t *testing.T, args ...string) programs.Result {
	t.Helper()
	return programs.Command{Args: args}.Run(t)
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// fakeRoot is a folder that the installer takes for /, with stand-ins ahead of the real programs on its PATH.
type fakeRoot struct {
	t              *testing.T
	dir, root, tmp string
}

func newFakeRoot(t *testing.T) *fakeRoot {
	t.Helper()
	dir := rig.ShortTempDir(t)
	h := &fakeRoot{t: t, dir: dir, root: filepath.Join(dir, "root"), tmp: filepath.Join(dir, "tmp")}
	for _, path := range []string{h.root, h.tmp} {
		if err := os.Mkdir(path, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	write(t, filepath.Join(dir, "calls"), "", 0o600)
	h.standIn("systemctl", `[ "$1" != is-active ]`)
	return h
}

// standIn records each call of a program, and then runs body.
func (h *fakeRoot) standIn(program, body string) {
	script := fmt.Sprintf("#!/bin/sh\necho \"%s $*\" >>%s/calls\n%s\n", program, h.dir, body)
	// By another process: one that forks while this one has the file open would make it "busy".
	programs.Command{
		Args:  []string{"sh", "-c", `mkdir -p "${0%/*}" && cat >"$0" && chmod 755 "$0"`, filepath.Join(h.dir, "bin", program)},
		Stdin: script,
	}.Run(h.t).OK()
}

// calls returns what the stand-ins were asked since the last time.
func (h *fakeRoot) calls() string {
	defer write(h.t, filepath.Join(h.dir, "calls"), "", 0o600)
	return strings.ReplaceAll(read(h.dir, "calls"), h.root, "ROOT")
}

func (h *fakeRoot) path(name string) string { return filepath.Join(h.root, name) }

func (h *fakeRoot) command(env []string, args ...string) programs.Command {
	path := filepath.Join(h.dir, "bin") + ":" + os.Getenv("PATH")
	return programs.Command{Args: args, Dir: h.dir, Env: append([]string{"PATH=" + path, "TMPDIR=" + h.tmp}, env...)}
}

// install runs an installer under dash, with SCOUT_TOKEN set to token.
func (h *fakeRoot) install(script, token string, flags ...string) programs.Result {
	h.t.Helper()
	return h.command([]string{"SCOUT_TOKEN=" + token}, append([]string{"dash", script, "--root", h.root}, flags...)...).Run(h.t)
}

// scout is a command of the installed program, with the installed config.
func (h *fakeRoot) scout(args ...string) programs.Command {
	return h.command(nil, slices.Concat([]string{h.path("usr/local/bin/scout")}, args,
		[]string{"--config", h.path(configPath), "--data-dir", h.path(dataPath)})...)
}

func (h *fakeRoot) status() programs.Status {
	h.t.Helper()
	return programs.JSON[programs.Status](h.scout("status", "--json").Run(h.t))
}

// files describes everything in the root and in TMPDIR, so that any change shows.
func (h *fakeRoot) files() map[string]string {
	files := map[string]string{}
	for _, top := range []string{h.root, h.tmp} {
		_ = filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
			if err != nil {
				h.t.Fatal(err)
			}
			if path != top {
				files[path] = fmt.Sprint(info.Mode(), owner(path))
			}
			if info.Mode().IsRegular() {
				files[path] += fmt.Sprintf(" %s %x", info.ModTime(), sha256.Sum256([]byte(read(path))))
			}
			return nil
		})
	}
	return files
}

func owner(path string) uint32 { return rig.Must(os.Lstat(path)).Sys().(*syscall.Stat_t).Uid }

// makeInstaller saves what `scout-hub installer` prints.
func makeInstaller(t *testing.T, hub *programs.Hub, flags ...string) string {
	t.Helper()
	rig.Need(t, "dash", "systemd-sysusers", "systemd-tmpfiles", "setpriv")
	script := hub.Do(append([]string{"installer"}, flags...)...).OK().Stdout
	return write(t, filepath.Join(t.TempDir(), "install-scout.sh"), script, 0o644)
}

// serveOn gives the arguments that serve on a Hub's ports.
func serveOn(hub *programs.Hub) []string {
	return []string{"serve", "--enroll-addr", hub.EnrollAddr, "--nats-addr", hub.NATSAddr, "--pki-addr", hub.PKIAddr, "--admin-addr", hub.AdminAddr}
}
