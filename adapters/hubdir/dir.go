// Package hubdir is the Hub's data directory: its key files, the settings chosen at
// setup, and what a command on the same host needs to reach the running Hub.
//
// Only keys/ cannot be made again, so a further Hub joins with a copy of that alone.
package hubdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

const (
	databaseFile = "hub.db"

	privateDir  fs.FileMode = 0o700
	privateFile fs.FileMode = 0o600
)

// Dir is one Hub's data directory.
type Dir struct{ path string }

// Open names the directory. It touches nothing.
func Open(path string) (*Dir, error) {
	if strings.TrimSpace(path) == "" {
		return nil, fault.Usage.Errorf("the data directory's name is empty").Hint("give one with --data-dir")
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, durable.Explain("find", path, err)
	}
	return &Dir{absolute}, nil
}

// Path is absolute.
func (d *Dir) Path() string { return d.path }

// Database is the path of the SQLite file, which serves unless --database names another.
func (d *Dir) Database() string { return d.file(databaseFile) }

// Create makes the directory if need be, and closes it to other users.
func (d *Dir) Create() error {
	if err := os.MkdirAll(filepath.Dir(d.path), 0o755); err != nil {
		return durable.Explain("create", d.path, err)
	}
	if _, err := makeDir(d.path); err != nil {
		return err
	}
	info, err := os.Stat(d.path)
	if err == nil && !info.IsDir() {
		return fault.LocalState.Errorf("%s is not a directory", d.path).Hint("choose another with --data-dir")
	}
	if err == nil && info.Mode().Perm() != privateDir {
		err = os.Chmod(d.path, privateDir)
	}
	return durable.Explain("set the mode of", d.path, err)
}

// Lock keeps out any other `serve`, `init` or `restore` until unlock, or the process's end.
// It locks the directory itself, which must exist, and so leaves no file.
func (d *Dir) Lock() (unlock func(), err error) {
	lock := flock.New(d.path, flock.SetFlag(os.O_RDONLY))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, durable.Explain("lock", d.path, err)
	}
	if !locked {
		return nil, fault.LocalState.Errorf("another scout-hub is using %s", d.path).
			Hint("stop it first, or give each Hub its own --data-dir")
	}
	return func() { _ = lock.Unlock() }, nil
}

// Claim refuses a directory that holds anything. The function that it returns makes it empty again.
func (d *Dir) Claim() (undo func() error, err error) {
	names, err := d.contents()
	if err != nil {
		return nil, err
	}
	if len(names) > 0 {
		return nil, fault.LocalState.Errorf("%s is not empty: it holds %s", d.path, names[0]).
			Hint("move the directory aside, or name a new one with --data-dir")
	}
	return func() error {
		names, err := d.contents()
		for _, name := range names {
			err = errors.Join(err, durable.Explain("remove", d.file(name), os.RemoveAll(d.file(name))))
		}
		return err
	}, nil
}

// contents leaves out what a fresh volume comes with.
func (d *Dir) contents() (names []string, err error) {
	entries, err := os.ReadDir(d.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if entry.Name() != "lost+found" {
			names = append(names, entry.Name())
		}
	}
	return names, durable.Explain("list", d.path, err)
}

func (d *Dir) file(name string) string { return filepath.Join(d.path, name) }

func (d *Dir) write(name string, content []byte) error {
	return durable.WriteFile(d.file(name), content, privateFile)
}

// read fails with ports.ErrNotFound.
func (d *Dir) read(name string) ([]byte, error) {
	content, err := os.ReadFile(d.file(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ports.ErrNotFound
	}
	return content, durable.Explain("read", d.file(name), err)
}

func (d *Dir) has(name string) (bool, error) {
	_, err := os.Lstat(d.file(name))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, durable.Explain("read", d.file(name), err)
}

func (d *Dir) remove(name string) error {
	err := os.Remove(d.file(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return durable.Explain("remove", d.file(name), err)
	}
	return durable.SyncDir(filepath.Dir(d.file(name)))
}

func makeDir(path string) (made bool, err error) {
	err = os.Mkdir(path, privateDir)
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	}
	if err != nil {
		return false, durable.Explain("create", path, err)
	}
	return true, durable.SyncDir(filepath.Dir(path))
}
