// Package hubdir is the Hub's data directory: its key files, the settings chosen at
// setup, and what a command on the same host needs to reach the running Hub.
//
// Only keys/ cannot be made again, so a further Hub joins with a copy of that alone.
package hubdir

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"cyphers.example/scout/adapters/internal/datadir"
	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

const databaseFile = "hub.db"

var layout = datadir.Layout{
	Program: "scout-hub", Marker: markerFile,
	Files: []string{
		keysDir, databaseFile + "*", seedFile, secretFile, accessFile, overlayFile, attemptFile, markerFile,
		rootKeyFile, clusterSecretFile, loggedEventFile, ".pin-rejected-*",
	},
	Scratch: []string{keysDir, databaseFile, seedFile},
}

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

// Prepare makes the directory if need be, and closes it to other users. It refuses a shared one
// that holds no deployment. After a refusal, call undo once the lock is released.
func (d *Dir) Prepare() (undo func(), err error) { return layout.Prepare(d.path) }

// Lock keeps out any other `serve`, `init` or `restore` until unlock is called or the process ends.
// The directory must exist.
func (d *Dir) Lock() (unlock func(), err error) {
	lock, err := datadir.Lock(d.path)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, fault.LocalState.Errorf("another scout-hub is using %s", d.path).
			Hint("stop it first, or give each Hub its own --data-dir")
	} else if err != nil {
		return nil, durable.Explain("lock", d.path, err)
	}
	return func() { datadir.Unlock(lock) }, nil
}

// Claim refuses a directory that holds anything. The function that it returns makes it empty again.
func (d *Dir) Claim() (undo func() error, err error) {
	names, err := datadir.List(d.path)
	if err != nil {
		return nil, err
	}
	if len(names) > 0 {
		return nil, fault.LocalState.Errorf("%s is not empty: it holds %s", d.path, names[0]).
			Hint("move the directory aside, or name a new one with --data-dir")
	}
	return func() error {
		names, err := datadir.List(d.path)
		for _, name := range names {
			err = errors.Join(err, durable.Explain("remove", d.file(name), os.RemoveAll(d.file(name))))
		}
		return err
	}, nil
}

func (d *Dir) file(name string) string { return filepath.Join(d.path, name) }

func (d *Dir) write(name string, content []byte) error {
	return durable.WriteFile(d.file(name), content, 0o600)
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

const (
	keysDir   = "keys"
	keySuffix = ".key"
)

// Ring is keys/: a file for each CA and signer key, named by its public key's fingerprint.
type Ring struct {
	dir   *Dir
	owner ports.KeyOwner
}

var _ ports.SetupRing = (*Ring)(nil)

// Ring returns the key files. The directory must exist.
func (d *Dir) Ring() (*Ring, error) {
	id, err := d.NodeID()
	if err != nil {
		return nil, err
	}
	return &Ring{dir: d, owner: "hub-" + ports.KeyOwner(id)}, nil
}

// Load implements ports.KeyRing.
func (r *Ring) Load(key pki.Fingerprint) (ports.KeyRef, error) { return r.dir.read(keyFile(key)) }

// Save implements ports.KeyRing.
func (r *Ring) Save(key pki.Fingerprint, ref ports.KeyRef) error {
	keys := r.dir.file(keysDir)
	if err := os.Mkdir(keys, datadir.Mode); err == nil {
		if err := cmp.Or(durable.InheritOwnerAt(keys), durable.SyncDir(r.dir.path)); err != nil {
			return err
		}
	} else if !errors.Is(err, fs.ErrExist) {
		return durable.Explain("create", keys, err)
	}
	return r.dir.write(keyFile(key), ref)
}

// Remove implements ports.SetupRing.
func (r *Ring) Remove(key pki.Fingerprint) error { return r.dir.remove(keyFile(key)) }

// Held implements ports.KeyRing. It ignores other files, such as an editor's backups.
func (r *Ring) Held() ([]pki.Fingerprint, error) {
	names, err := datadir.List(r.dir.file(keysDir))
	var held []pki.Fingerprint
	for _, name := range names {
		if key, err := pki.ParseFingerprint(strings.TrimSuffix(name, keySuffix)); err == nil && name == key.Hex()+keySuffix {
			held = append(held, key)
		}
	}
	return held, err
}

// Owner implements ports.KeyRing.
func (r *Ring) Owner() ports.KeyOwner { return r.owner }

func keyFile(key pki.Fingerprint) string { return filepath.Join(keysDir, key.Hex()+keySuffix) }
