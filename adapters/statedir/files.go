package statedir

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"cyphers.example/scout/adapters/internal/durable"
)

// Files are the steps by which a directory changes. A crash can fall between any two,
// so a test wraps them to fail each in turn.
type Files interface {
	// Write makes a new file with exactly this mode.
	Write(name string, content []byte, mode fs.FileMode) error
	// Sync makes a file's content durable, or with "." the directory's names.
	Sync(name string) error
	Rename(from, to string) error
	// Remove succeeds if the file is already gone.
	Remove(name string) error
}

// disk stays inside the directory, so that its owner cannot redirect root with a symbolic link.
type disk struct{ dir *Dir }

func (d disk) Write(name string, content []byte, mode fs.FileMode) error {
	if err := d.Remove(name); err != nil {
		return err
	}
	file, err := d.dir.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Chmod(mode), durable.InheritOwner(d.dir.root, file.Chown), file.Close())
}

func (d disk) Sync(name string) error {
	file, err := d.dir.root.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (d disk) Rename(from, to string) error { return d.dir.root.Rename(from, to) }

func (d disk) Remove(name string) error {
	if err := d.dir.root.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

const stagedPrefix = ".new-"

type file struct {
	name    string
	content []byte
	mode    fs.FileMode
}

// stage puts files on the disk under hidden names. It is the step that needs space.
func (d *Dir) stage(files ...file) error {
	if err := d.checkHeld(); err != nil {
		return err
	}
	for _, f := range files {
		err := d.files.Write(stagedPrefix+f.name, f.content, f.mode)
		if err == nil {
			err = d.files.Sync(stagedPrefix + f.name)
		}
		if err != nil {
			_ = d.removeAll(stagedPrefix) // gives the space back; the next start tries again
			return d.explain("write", f.name, err)
		}
	}
	return nil
}

// place renames staged files into place, in order and durably.
func (d *Dir) place(files ...file) error {
	for _, f := range files {
		if err := d.files.Rename(stagedPrefix+f.name, f.name); err != nil {
			return d.explain("replace", f.name, err)
		}
	}
	return d.sync()
}

func (d *Dir) write(name string, content []byte) error {
	f := file{name, content, private}
	if err := d.stage(f); err != nil {
		return err
	}
	return d.place(f)
}

// read returns nil for a missing file, and a non-nil slice for an empty one.
func (d *Dir) read(name string) ([]byte, error) {
	content, err := d.root.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return append([]byte{}, content...), d.explain("read", name, err)
}

// sync ends every change. What went into a directory that has left its path is not stored.
func (d *Dir) sync() error {
	err := d.explain("sync", ".", d.files.Sync("."))
	return cmp.Or(d.checkHeld(), err)
}

func (d *Dir) remove(names ...string) error {
	for _, name := range names {
		if err := d.files.Remove(name); err != nil {
			return d.explain("remove", name, err)
		}
	}
	return nil
}

func (d *Dir) removeAll(prefix string) error {
	names, err := d.list(prefix)
	if err != nil {
		return err
	}
	return d.remove(names...)
}

func (d *Dir) list(prefix string) ([]string, error) {
	entries, err := fs.ReadDir(d.root.FS(), ".")
	var names []string
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			names = append(names, entry.Name())
		}
	}
	return names, d.explain("list", ".", err)
}

func (d *Dir) pathOf(name string) string { return filepath.Join(d.root.Name(), name) }

func (d *Dir) explain(verb, name string, err error) error {
	return durable.Explain(verb, d.pathOf(name), err)
}
