// Package datadir creates and locks the data directories of both programs, and keeps either
// from taking over a directory that others use.
package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

// Mode closes a data directory to other users.
const Mode fs.FileMode = 0o700

// Layout lists what a program keeps in its data directory.
type Layout struct {
	Program string
	// Marker is the file that shows that the directory holds a deployment or an identity.
	Marker string
	// Files are patterns for all the program's files.
	Files []string
	// Scratch names the files that a refused command deletes if it created them. They go in this
	// order, so a folder that is not empty keeps those after it.
	Scratch []string
}

// Prepare creates the directory if need be, refuses it if it is shared, and gives it Mode.
//
// After a refusal, call undo without holding the lock. It puts everything back as it was, unless
// another process holds the directory or it has gained a file that is not scratch.
func (l Layout) Prepare(path string) (undo func(), err error) {
	path = filepath.Clean(path)
	created, err := create(path)
	if err != nil {
		return nil, durable.Explain("create", path, err)
	}
	before, err := List(path)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, durable.Explain("open", path, err)
	}
	if why := l.shared(info, before); why != "" && !l.inUse(path, info) {
		return nil, fault.LocalState.Errorf("%s looks shared (%s), and %s would close it to other users", path, why, l.Program).
			Hint("use --data-dir %s; if nothing else needs this directory, run `chmod 0700` on it first", text.ShellWord(filepath.Join(path, l.Program)))
	}
	if info.Mode().Perm() != Mode && info.Mode()&fs.ModeSticky == 0 {
		err = ifUnlocked(path, func() error { return os.Chmod(path, Mode) })
		if errors.Is(err, fs.ErrPermission) && durable.Owner(info) == 0 && !l.inUse(path, info) {
			return nil, l.errVolume(path)
		}
	}
	return func() {
		_ = ifUnlocked(path, func() error { return l.revert(path, before, info.Mode(), created) }) // what stays is harmless
	}, durable.Explain("set the mode of", path, err)
}

// errVolume is for a directory that root owns and nothing uses yet, as at the top of a new volume.
func (l Layout) errVolume(path string) error {
	const writeAndSearch = 0o3
	inside := text.ShellWord(filepath.Join(path, l.Program))
	err := fault.LocalState.Errorf("%s belongs to root, so user %d cannot make it a private data directory", path, os.Geteuid())
	if syscall.Access(path, writeAndSearch) == nil {
		return err.Hint("use a subdirectory: --data-dir %s", inside)
	}
	return err.Hint("have root make a subdirectory with `install -d -m 0700 -o %d %s`, and use --data-dir %[2]s", os.Geteuid(), inside)
}

// shared says why other users or programs may rely on a directory, or returns "".
func (l Layout) shared(dir fs.FileInfo, names []string) string {
	if dir.Mode()&(fs.ModeSticky|0o002) != 0 {
		return "it is sticky, or any user may write there"
	}
	for _, name := range names {
		matches := func(pattern string) bool { ok, _ := filepath.Match(pattern, name); return ok }
		if dir.Mode()&0o077 != 0 && !slices.ContainsFunc(l.Files, matches) {
			return "it holds " + name
		}
	}
	return ""
}

// inUse ignores a marker that a third user could have left in a shared directory.
func (l Layout) inUse(path string, dir fs.FileInfo) bool {
	marker, err := os.Lstat(filepath.Join(path, l.Marker))
	return err == nil && (durable.Owner(marker) == durable.Owner(dir) || durable.Owner(marker) == 0)
}

func (l Layout) revert(path string, before []string, mode fs.FileMode, created []string) error {
	names, err := List(path)
	added := slices.DeleteFunc(names, func(name string) bool { return slices.Contains(before, name) })
	if err != nil || slices.ContainsFunc(added, func(name string) bool { return !slices.Contains(l.Scratch, name) }) {
		return err
	}
	for _, name := range l.Scratch {
		if slices.Contains(added, name) {
			if err := os.Remove(filepath.Join(path, name)); err != nil {
				return err
			}
		}
	}
	err = os.Chmod(path, mode)
	for _, dir := range created {
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}

// create returns the directories that were missing, deepest first.
func create(path string) (missing []string, err error) {
	for dir := path; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, dir)
		}
	}
	if len(missing) == 0 {
		return nil, nil
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.MkdirAll(path, Mode)); err != nil {
		return nil, err
	}
	return missing, durable.SyncDir(filepath.Dir(path))
}

// List returns a directory's names without lost+found, which a new volume has. A missing directory has none.
func List(path string) (names []string, err error) {
	entries, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if entry.Name() != "lost+found" {
			names = append(names, entry.Name())
		}
	}
	return names, durable.Explain("list", path, err)
}

// Lock locks the directory itself, which needs no disk space and leaves no file.
// If another process holds it, the error is syscall.EWOULDBLOCK.
func Lock(path string) (*os.File, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

// Unlock releases the lock. Closing alone would not, while a child that was just forked shares the descriptor.
func Unlock(dir *os.File) {
	_ = syscall.Flock(int(dir.Fd()), syscall.LOCK_UN)
	_ = dir.Close()
}

// ifUnlocked makes a change under the lock, and skips it if another process holds the directory.
func ifUnlocked(path string, change func() error) error {
	lock, err := Lock(path)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil
	} else if err != nil {
		return err
	}
	defer Unlock(lock)
	return change()
}
