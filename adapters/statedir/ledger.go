package statedir

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"cyphers.example/scout/ports"
)

const (
	pendingPrefix = ".pending-"
	ownerFile     = ".owner"
	storesFile    = ".key-stores"
)

// Pending implements ports.KeyLedger.
func (d *Dir) Pending(slot ports.KeySlot) (ports.PendingKey, error) {
	return readNote[ports.PendingKey](d, pendingPrefix+string(slot))
}

// SavePending implements ports.KeyLedger.
func (d *Dir) SavePending(slot ports.KeySlot, key ports.PendingKey) error {
	return writeNote(d, pendingPrefix+string(slot), key)
}

// UsedStores implements ports.KeyLedger.
func (d *Dir) UsedStores() ([]ports.KeyStore, error) {
	return readNote[[]ports.KeyStore](d, storesFile)
}

// SaveUsedStores implements ports.KeyLedger.
func (d *Dir) SaveUsedStores(stores []ports.KeyStore) error {
	if len(stores) == 0 {
		return d.remove(storesFile)
	}
	return writeNote(d, storesFile, stores)
}

// NamedKeys implements ports.KeyLedger.
func (d *Dir) NamedKeys() ([]ports.KeyRef, error) {
	var named []ports.KeyRef
	add := func(ref ports.KeyRef) {
		if len(ref) > 0 {
			named = append(named, ref)
		}
	}
	current, err := d.read(keyFile)
	if err != nil {
		return nil, err
	}
	add(current)
	if journal, err := d.readJournal(); err != nil {
		return nil, err
	} else if journal != nil {
		add(journal.Key)
	}
	slots, err := d.list(pendingPrefix)
	for _, name := range slots {
		pending, err := readNote[ports.PendingKey](d, name)
		if err != nil {
			return nil, err
		}
		add(pending.Ref)
	}
	return named, err
}

// Owner implements ports.KeyLedger. A copy has the same random id, but another path or
// another machine, so it never takes the original's keys in a shared token for its own.
func (d *Dir) Owner() (ports.KeyOwner, error) {
	id, err := d.read(ownerFile)
	if err == nil && len(id) == 0 {
		id = []byte(rand.Text() + madeHere())
		err = d.write(ownerFile, id)
	}
	if err != nil {
		return "", err
	}
	path, err := filepath.Abs(d.root.Name())
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", d.explain("resolve", ".", err)
	}
	machine, _ := os.ReadFile("/etc/machine-id") // containers often have none
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", id, path, bytes.TrimSpace(machine)))
	return ports.KeyOwner(fmt.Sprintf("%x", sum[:12])), nil
}

// ClaimOwner implements ports.KeyLedger. Copies of one image can share the path and the machine
// id, and then only the host name tells them apart. Owner does not go by it, since a host that
// is merely renamed would leave a key behind each time.
func (d *Dir) ClaimOwner() error {
	id, err := d.read(ownerFile)
	if err != nil || id == nil || bytes.HasSuffix(id, []byte(madeHere())) {
		return err
	}
	return d.write(ownerFile, []byte(rand.Text()+madeHere()))
}

func madeHere() string {
	host, _ := os.Hostname()
	return " " + host
}

// readNote takes a damaged note for none: nothing could be done with it but write it afresh.
func readNote[T ports.PendingKey | []ports.KeyStore](d *Dir, name string) (T, error) {
	var note, none T
	content, err := d.read(name)
	if err != nil || json.Unmarshal(content, &note) != nil {
		return none, err
	}
	return note, nil
}

func writeNote[T ports.PendingKey | []ports.KeyStore](d *Dir, name string, note T) error {
	content, _ := json.Marshal(note) // text and bytes always encode
	return d.write(name, content)
}
