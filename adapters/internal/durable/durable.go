// Package durable changes files so that a crash leaves the old content or the new, and
// a change that was reported done survives a power cut.
package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"

	"cyphers.example/scout/domain/fault"
)

// WriteFile replaces the file at path. It gets exactly this mode, whatever the umask,
// and when root writes it, the owner of its directory. A crash can leave a temporary
// file beside it, named with a dot, the file's name and digits.
func WriteFile(path string, content []byte, mode fs.FileMode) error {
	if err := replace(path, content, mode); err != nil {
		return Explain("write", path, err)
	}
	return SyncDir(filepath.Dir(path))
}

func replace(path string, content []byte, mode fs.FileMode) error {
	dir := filepath.Dir(path)
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if err := inheritOwner(dir, file.Chown); err != nil {
		return err
	}
	if _, err := file.Write(content); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// InheritOwner gives a file that root made, such as a lock or a socket, to the owner of
// its directory. For other users it does nothing.
func InheritOwner(path string) error {
	err := inheritOwner(filepath.Dir(path), func(uid, gid int) error { return os.Lchown(path, uid, gid) })
	return Explain("set the owner of", path, err)
}

func inheritOwner(dir string, chown func(uid, gid int) error) error {
	if os.Geteuid() != 0 {
		return nil
	}
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	owner, ok := info.Sys().(*syscall.Stat_t)
	if !ok || owner.Uid == 0 {
		return nil
	}
	return chown(int(owner.Uid), int(owner.Gid))
}

// SyncDir makes the renames and removals in a directory durable.
func SyncDir(dir string) error {
	handle, err := os.Open(dir)
	if err == nil {
		err = errors.Join(handle.Sync(), handle.Close())
	}
	return Explain("sync", dir, err)
}

// Explain turns a file system's error into "cannot VERB PATH: why", of kind
// fault.LocalState and with a hint. It returns nil for nil.
func Explain(verb, path string, err error) error {
	if err == nil {
		return nil
	}
	// The bare reason, since the path in err is often a temporary name.
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return fault.LocalState.Errorf("cannot %s %s: %w", verb, path, err).Hint("%s", hint(err))
}

func hint(err error) string {
	const elsewhere = ", or choose another directory with --data-dir"
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return "free some space on that disk" + elsewhere
	case errors.Is(err, fs.ErrPermission):
		return "run this as the directory's owner or as root" + elsewhere
	case errors.Is(err, syscall.EROFS):
		return "mount that file system for writing" + elsewhere
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return "check that the directory exists" + elsewhere
	default:
		return "check that path and its disk" + elsewhere
	}
}
