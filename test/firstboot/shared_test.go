package firstboot

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// directory makes a directory with a mode and empty subdirectories, inside a parent of its own.
func directory(t *testing.T, mode fs.FileMode, entries ...string) string {
	dir := filepath.Join(t.TempDir(), "dir")
	rig.Check(os.Mkdir(dir, 0o700))
	for _, entry := range entries {
		rig.Check(os.Mkdir(filepath.Join(dir, entry), 0o755))
	}
	rig.Check(os.Chmod(dir, mode))
	return dir
}

// layoutOf maps everything in and beside dir to its mode and owner.
func layoutOf(dir string) map[string]string {
	layout := map[string]string{}
	rig.Check(filepath.Walk(filepath.Dir(dir), func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			layout[path] = fmt.Sprint(info.Mode(), info.Sys().(*syscall.Stat_t).Uid)
		}
		return err
	}))
	return layout
}

func runIn(t *testing.T, dir string, args ...string) programs.Result {
	return programs.Command{Args: append(args[:len(args):len(args)], "--data-dir", dir)}.Run(t)
}

func TestTakingADataDirectory(t *testing.T) {
	hub := programs.StartHub(t)
	backup := filepath.Join(t.TempDir(), "backup")
	hub.Do("backup", backup).OK()
	invitation := hub.Invite("--uses", "10")
	initialize := []string{"scout-hub", "init", "--host", "127.0.0.1"}
	restore := []string{"scout-hub", "restore", backup}
	csr := []string{"scout-hub", "ca", "csr"}
	enroll := append([]string{"scout", "enroll"}, invitation.Flags()...)

	t.Run("a shared one is refused and left alone", func(t *testing.T) {
		for _, dir := range []string{directory(t, fs.ModeSticky|0o777), directory(t, 0o777), directory(t, 0o755, "postgresql")} {
			before := layoutOf(dir)
			for _, command := range [][]string{
				initialize, restore, csr, enroll, {"scout", "rotate"},
				{"scout-hub", "serve", "--setup", "--setup-addr", rig.FreeAddr(t)},
				append([]string{"scout", "run"}, invitation.Flags()...),
			} {
				runIn(t, dir, command...).Fails(fault.LocalState, "shared", filepath.Join(dir, command[0]))
				if after := layoutOf(dir); !maps.Equal(before, after) {
					t.Fatalf("%s changed %v to %v", command[:2], before, after)
				}
			}
		}
	})

	t.Run("any other refusal changes nothing", func(t *testing.T) {
		whole := rig.Must(os.ReadFile(backup))
		for _, command := range [][]string{
			append(initialize, "--ca-cert", newCompany(t).chainFile, "--ca-key", newCompany(t).keyFile),
			{"scout-hub", "restore", fileHolding(t, "cut", whole[:len(whole)-20])},
			append(csr, "--ca-key-store", "tpm:?device="+filepath.Join(t.TempDir(), "missing")),
			append(enroll[:len(enroll):len(enroll)], "--ca-fingerprint", strings.Repeat("ab", 32)),
			{"scout", "rotate"},
		} {
			dir := directory(t, 0o755)
			before := layoutOf(dir)
			for _, target := range []string{dir, filepath.Join(dir, "new", "deep")} {
				result := runIn(t, target, command...)
				if after := layoutOf(dir); result.Exit == 0 || !maps.Equal(before, after) {
					t.Errorf("%s exited with %d, and changed %v to %v", command[:2], result.Exit, before, after)
				}
			}
		}
	})

	t.Run("a new volume or a private directory is taken", func(t *testing.T) {
		for _, command := range [][]string{initialize, restore, csr, enroll} {
			dir := directory(t, 0o775, "lost+found")
			runIn(t, dir, command...).OK()
			if mode := rig.Must(os.Stat(dir)).Mode().Perm(); mode != 0o700 {
				t.Errorf("%s left the mode %o", command[:2], mode)
			}
		}
		runIn(t, directory(t, 0o700, "notes"), initialize...).OK()
	})

	t.Run("an existing identity keeps working", func(*testing.T) {
		scout := hub.Enroll()
		rig.Check(os.Mkdir(scout.File("notes"), 0o755))
		rig.Check(os.Chmod(scout.Dir, 0o755))
		scout.Do("rotate").OK()
	})
}

func TestAnExistingDeploymentKeepsWorkingInASharedDirectory(t *testing.T) {
	for mode, want := range map[fs.FileMode]fs.FileMode{0o755: 0o700, fs.ModeSticky | 0o777: 0o777} {
		hub := programs.NewHub(t).Init()
		rig.Check(os.Mkdir(filepath.Join(hub.Dir, "notes"), 0o755))
		rig.Check(os.Chmod(hub.Dir, mode))
		before := layoutOf(hub.Dir)
		hub.Do("init", "--host", "127.0.0.1").Fails(fault.LocalState, "already a deployment")
		if after := layoutOf(hub.Dir); !maps.Equal(before, after) {
			t.Errorf("a refused init changed %v to %v", before, after)
		}
		hub.Serve().Enroll()
		if got := rig.Must(os.Stat(hub.Dir)).Mode().Perm(); got != want {
			t.Errorf("serve turned the mode %v into %v", mode, got)
		}
	}
}
