package swarm

import (
	"os"
	"path/filepath"

	"cyphers.example/scout/adapters/statedir"
	"cyphers.example/scout/ports"
)

// dir is a real data directory that is open only while it is in use. Held open, it would take
// two descriptors beside the Scout's socket, and a large swarm would run out.
type dir string

func read[T any](d dir, get func(*statedir.Dir) (T, error)) (none T, err error) {
	open, err := statedir.Open(string(d))
	if err != nil {
		return none, err
	}
	defer open.Close()
	return get(open)
}

func write[T any](d dir, put func(*statedir.Dir, T) error, value T) error {
	_, err := read(d, func(open *statedir.Dir) (T, error) { return value, put(open, value) })
	return err
}

func (d dir) Load() (ports.HostIdentity, error)     { return read(d, (*statedir.Dir).Load) }
func (d dir) NamedKeys() ([]ports.KeyRef, error)    { return read(d, (*statedir.Dir).NamedKeys) }
func (d dir) Owner() (ports.KeyOwner, error)        { return read(d, (*statedir.Dir).Owner) }
func (d dir) UsedStores() ([]ports.KeyStore, error) { return read(d, (*statedir.Dir).UsedStores) }

func (d dir) Pending(slot ports.KeySlot) (ports.PendingKey, error) {
	return read(d, func(open *statedir.Dir) (ports.PendingKey, error) { return open.Pending(slot) })
}

func (d dir) Commit(next ports.HostIdentity) error { return write(d, (*statedir.Dir).Commit, next) }
func (d dir) SaveState(state ports.HostState) error {
	return write(d, (*statedir.Dir).SaveState, state)
}

func (d dir) SaveUsedStores(stores []ports.KeyStore) error {
	return write(d, (*statedir.Dir).SaveUsedStores, stores)
}

func (d dir) SavePending(slot ports.KeySlot, key ports.PendingKey) error {
	return write(d, func(open *statedir.Dir, key ports.PendingKey) error { return open.SavePending(slot, key) }, key)
}

func (d dir) ClaimOwner() error {
	return write(d, func(open *statedir.Dir, _ struct{}) error { return open.ClaimOwner() }, struct{}{})
}

func (d dir) Erase() error {
	return write(d, func(open *statedir.Dir, _ struct{}) error { return open.Erase() }, struct{}{})
}

func (d dir) LoadWorkloads() ([]byte, error) { return read(d, (*statedir.Dir).LoadWorkloads) }

// HasWorkloads is asked every few seconds, and costs a real Scout no more than this.
func (d dir) HasWorkloads() bool {
	_, err := os.Lstat(filepath.Join(string(d), ".workloads"))
	return err == nil
}

func (d dir) SaveWorkloads(content []byte) error {
	return write(d, (*statedir.Dir).SaveWorkloads, content)
}

func (d dir) DeleteWorkloads() error {
	return write(d, func(open *statedir.Dir, _ struct{}) error { return open.DeleteWorkloads() }, struct{}{})
}
