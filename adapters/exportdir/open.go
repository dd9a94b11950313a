package exportdir

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// open returns the directory for changing it, and makes it first if asked to.
func (d Dir) open(create bool) (*os.Root, error) {
	path, err := filepath.Abs(d.Path)
	if err != nil {
		return nil, err
	}
	top, rest := split(path)
	base, err := os.OpenRoot(top)
	if err != nil {
		return nil, err
	}
	defer base.Close()
	if create {
		if err := d.create(base, rest, true); err != nil {
			return nil, err
		}
	}
	return base.OpenRoot(rest)
}

// split cuts a path after the last directory that exists. For root it cuts after the first that
// belongs to another user, so that none of that user's links can lead root out of it.
func split(path string) (top, rest string) {
	top, names := "/", strings.Split(path, "/")[1:]
	for len(names) > 0 {
		next := filepath.Join(top, names[0])
		info, err := os.Stat(next)
		if err != nil {
			break
		}
		top, names = next, names[1:]
		if os.Geteuid() == 0 && statOf(info).Uid != 0 {
			break
		}
	}
	return top, filepath.Clean(filepath.Join(names...))
}

// create is MkdirAll with modes that ignore the umask, which would shut the readers out.
// A directory gets its name last, so that a crash cannot leave it with the wrong mode or owner.
func (d Dir) create(base *os.Root, path string, handOver bool) error {
	if _, err := base.Stat(path); path == "." || !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(path)
	if err := d.create(base, parent, false); err != nil {
		return err
	}
	staged := filepath.Join(parent, ".scout-"+rand.Text())
	if err := base.Mkdir(staged, 0o700); err != nil {
		return err
	}
	defer func() { _ = base.Remove(staged) }()
	handle, err := openFolder(base, staged)
	if err != nil {
		return err
	}
	defer handle.Close()
	if err := handle.Chmod(dirMode); err != nil {
		return err
	}
	if data, err := os.Stat(d.DataDir); err == nil && os.Geteuid() == 0 && handOver {
		if err := handle.Chown(int(statOf(data).Uid), int(statOf(data).Gid)); err != nil {
			return err
		}
	}
	if err := base.Rename(staged, path); err != nil {
		return err
	}
	return syncFolder(base, parent)
}

// openFolder refuses a file that has been put in a folder's place.
func openFolder(root *os.Root, folder string) (*os.File, error) {
	return root.OpenFile(folder, os.O_RDONLY|syscall.O_DIRECTORY, 0)
}
