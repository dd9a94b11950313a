package statedir

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

const (
	pendingPrefix = ".pending-"
	ownerFile     = ".owner"
	storesFile    = ".key-stores"
)

// Pending implements ports.KeyLedger.
func (d *Dir) Pending(slot ports.KeySlot) (ports.PendingKey, error) {
	return readRecord[ports.PendingKey](d, pendingPrefix+string(slot))
}

// SavePending implements ports.KeyLedger.
func (d *Dir) SavePending(slot ports.KeySlot, key ports.PendingKey) error {
	return writeRecord(d, pendingPrefix+string(slot), key)
}

// UsedStores implements ports.KeyLedger.
func (d *Dir) UsedStores() ([]ports.KeyStore, error) {
	return readRecord[[]ports.KeyStore](d, storesFile)
}

// SaveUsedStores implements ports.KeyLedger.
func (d *Dir) SaveUsedStores(stores []ports.KeyStore) error {
	if len(stores) == 0 {
		return d.remove(storesFile)
	}
	return writeRecord(d, storesFile, stores)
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
		pending, err := readRecord[ports.PendingKey](d, name)
		if err != nil {
			return nil, err
		}
		add(pending.Ref)
	}
	return named, err
}

// Owner implements ports.KeyLedger. It includes the path and the machine id, so that a copy of
// the directory never claims the original's keys in a shared token.
func (d *Dir) Owner() (ports.KeyOwner, error) {
	id, err := d.read(ownerFile)
	if err == nil && len(id) == 0 {
		id = []byte(rand.Text() + hostSuffix())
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

// ClaimOwner implements ports.KeyLedger. It picks a new id if the host name has changed, since only
// that tells clones of an image apart. Owner ignores the name, or each rename would orphan a key.
func (d *Dir) ClaimOwner() error {
	id, err := d.read(ownerFile)
	if err != nil || id == nil || bytes.HasSuffix(id, []byte(hostSuffix())) {
		return err
	}
	return d.write(ownerFile, []byte(rand.Text()+hostSuffix()))
}

func hostSuffix() string {
	host, _ := os.Hostname()
	return " " + host
}

// readRecord treats a damaged file as missing, since it can only be written again.
func readRecord[T ports.PendingKey | []ports.KeyStore | []policy.SignedAddresses](d *Dir, name string) (T, error) {
	var record, none T
	content, err := d.read(name)
	if err != nil || json.Unmarshal(content, &record) != nil {
		return none, err
	}
	return record, nil
}

func writeRecord[T ports.PendingKey | []ports.KeyStore | []policy.SignedAddresses](d *Dir, name string, record T) error {
	content, _ := json.Marshal(record) // text and bytes always encode
	return d.write(name, content)
}
