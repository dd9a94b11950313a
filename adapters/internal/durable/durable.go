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
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if err := inParent(path, func(dir *os.Root) error { return InheritOwner(dir, file.Chown) }); err != nil {
		return err
	}
	if _, err := file.Write(content); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// InheritOwner gives a file that root made to the owner of dir, so that a service can go on
// using it. Pass the Chown method of the open file: a path could be swapped for a symbolic link.
// It does nothing unless this process is root and dir belongs to another user.
func InheritOwner(dir *os.Root, chown func(uid, gid int) error) error {
	info, err := dir.Stat(".")
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	if owner := info.Sys().(*syscall.Stat_t); owner.Uid != 0 {
		return chown(int(owner.Uid), int(owner.Gid))
	}
	return nil
}

// InheritOwnerAt is InheritOwner for a file that is not open, such as a socket. It follows no link.
func InheritOwnerAt(path string) error {
	return Explain("set the owner of", path, inParent(path, func(dir *os.Root) error {
		return InheritOwner(dir, func(uid, gid int) error { return dir.Lchown(filepath.Base(path), uid, gid) })
	}))
}

// Owner returns the user id of a file's owner.
func Owner(info fs.FileInfo) uint32 { return info.Sys().(*syscall.Stat_t).Uid }

func inParent(path string, do func(*os.Root) error) error {
	dir, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(do(dir), dir.Close())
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
