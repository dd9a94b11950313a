package hubdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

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
	made, err := makeDir(r.dir.file(keysDir))
	if made && err == nil {
		err = durable.InheritOwnerAt(r.dir.file(keysDir))
	}
	if err != nil {
		return err
	}
	return r.dir.write(keyFile(key), ref)
}

// Remove implements ports.SetupRing.
func (r *Ring) Remove(key pki.Fingerprint) error { return r.dir.remove(keyFile(key)) }

// Held implements ports.KeyRing. It passes over files with other names, such as an editor's.
func (r *Ring) Held() ([]pki.Fingerprint, error) {
	entries, err := os.ReadDir(r.dir.file(keysDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, durable.Explain("list", r.dir.file(keysDir), err)
	}
	var held []pki.Fingerprint
	for _, entry := range entries {
		key, err := pki.ParseFingerprint(strings.TrimSuffix(entry.Name(), keySuffix))
		if err == nil && entry.Name() == key.Hex()+keySuffix {
			held = append(held, key)
		}
	}
	return held, nil
}

// Owner implements ports.KeyRing.
func (r *Ring) Owner() ports.KeyOwner { return r.owner }

func keyFile(key pki.Fingerprint) string { return filepath.Join(keysDir, key.Hex()+keySuffix) }
