package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"cyphers.example/scout/domain/fault"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestWriteSetsTheExactModeAndLeavesNothingElse(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	for _, mode := range []fs.FileMode{0o644, 0o600} {
		check(t, WriteFile(path, []byte(mode.String()), mode))
		info, statErr := os.Stat(path)
		content, readErr := os.ReadFile(path)
		entries, listErr := os.ReadDir(dir)
		check(t, statErr, readErr, listErr)
		if info.Mode() != mode || string(content) != mode.String() || len(entries) != 1 {
			t.Errorf("wrote %s: got %s, %q, %v", mode, info.Mode(), content, entries)
		}
	}
}

func TestFilesBelongToTheDirectorysOwner(t *testing.T) {
	dir, owner := t.TempDir(), os.Geteuid()
	if owner == 0 {
		owner = 12345
		check(t, os.Chown(dir, owner, owner))
	}
	written, lock := filepath.Join(dir, "written"), filepath.Join(dir, "lock")
	check(t, WriteFile(written, nil, 0o600), os.WriteFile(lock, nil, 0o600), InheritOwnerAt(lock))
	for _, path := range []string{written, lock} {
		var stat syscall.Stat_t
		check(t, syscall.Stat(path, &stat))
		if int(stat.Uid) != owner {
			t.Errorf("%s belongs to %d, want %d", path, stat.Uid, owner)
		}
	}
}

func TestAWriteThatFailsHalfwayKeepsTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	var usual syscall.Rlimit
	check(t, WriteFile(path, []byte("old"), 0o600), syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: usual.Max}))
	err := WriteFile(path, make([]byte, 2<<20), 0o600)
	check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))

	content, _ := os.ReadFile(path)
	entries, _ := os.ReadDir(dir)
	if fault.KindOf(err) != fault.LocalState || string(content) != "old" || len(entries) != 1 {
		t.Errorf("got %v, %d bytes, %v", err, len(content), entries)
	}
}

func TestErrorsNameTheFileAndTheFix(t *testing.T) {
	for errno, fix := range map[syscall.Errno]string{
		syscall.ENOSPC: "free some space", syscall.EACCES: "owner", syscall.EROFS: "mount", syscall.ENOENT: "exists",
	} {
		err := Explain("write", "/d/agent.crt", &fs.PathError{Op: "open", Path: "/d/.agent.crt123", Err: errno})
		hint := fault.HintOf(err)
		if err.Error() != "cannot write /d/agent.crt: "+errno.Error() || !errors.Is(err, errno) ||
			!strings.Contains(hint, fix) || !strings.Contains(hint, "--data-dir") {
			t.Errorf("got %v, hint %q", err, hint)
		}
	}
}
