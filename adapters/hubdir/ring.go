package hubdir

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"cyphers.example/scout/adapters/internal/datadir"
	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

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
