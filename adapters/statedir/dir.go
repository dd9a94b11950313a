// Package statedir keeps a host's identity in its data directory. The four files change as
// one: after a kill, a power cut or a full disk at any step, the next start finds the old
// identity or the new one, whole.
package statedir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"cyphers.example/scout/adapters/internal/datadir"
	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

const (
	keyFile     = "agent.key"
	certFile    = "agent.crt"
	chainFile   = "ca.crt"
	stateFile   = "state.json"
	journalFile = ".journal"

	private fs.FileMode = 0o600
	public  fs.FileMode = 0o644
)

// ErrLocked marks the refusal of a directory that another process holds.
var ErrLocked = errors.New("another scout is using it")

// Dir is a data directory that this process alone may change. It is not for concurrent use.
type Dir struct {
	root  *os.Root
	lock  *os.File
	files Files
	undo  *func() // a pointer, since a released Dir is comparable

	// stored is the identity that this process has found or put here, if any.
	stored *storedFiles
	// parent is open, and carries the claim, from the first Verify on.
	parent *os.File
}

var _ ports.DataDir = (*Dir)(nil)

var layout = datadir.Layout{
	Program: "scout", Marker: certFile,
	Files: []string{
		keyFile, certFile, chainFile, stateFile, journalFile, ownerFile, storesFile, addressesFile, receiptFile, workloadsFile,
		pendingPrefix + "*", stagedPrefix + "*", ".pin-rejected-*", ".control.sock",
	},
	Scratch: []string{ownerFile},
}

// Open makes the directory if need be, closes it to other users and locks it. It refuses a shared directory.
func Open(path string) (*Dir, error) {
	// Even with an identity in it, a sticky directory would let any user plant a journal.
	if info, err := os.Stat(path); err == nil && info.Mode()&fs.ModeSticky != 0 {
		return nil, fault.LocalState.Errorf("%s is shared by all users", path).Hint("use --data-dir %s", text.ShellWord(filepath.Join(path, layout.Program)))
	}
	undo, err := layout.Prepare(path)
	if err != nil {
		return nil, err
	}
	lock, err := datadir.Lock(path)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, fault.LocalState.Errorf("%s is locked: %w", path, ErrLocked).
			Hint("stop it first (`systemctl stop scout`), or choose another directory with --data-dir")
	} else if err != nil {
		return nil, durable.Explain("lock", path, err)
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		datadir.Unlock(lock)
		return nil, durable.Explain("open", path, err)
	}
	d := &Dir{root: root, lock: lock, undo: &undo}
	d.files = disk{d}
	return d, nil
}

// Intercept passes every later change through a wrapper of the real steps.
func (d *Dir) Intercept(wrap func(Files) Files) { d.files = wrap(d.files) }

// Close gives up the lock.
func (d *Dir) Close() {
	datadir.Unlock(d.lock)
	_ = d.root.Close()
	d.dropClaim()
}

// Abandon is Close after a refusal. If nothing was stored, it undoes what Open did to the directory.
func (d *Dir) Abandon() {
	d.Close()
	(*d.undo)()
}

// Peek reads the identity without the lock, and changes nothing. A directory that does not
// exist is a host that is not enrolled.
func Peek(path string) (ports.HostIdentity, error) {
	root, err := os.OpenRoot(path)
	if errors.Is(err, fs.ErrNotExist) {
		return ports.HostIdentity{}, nil
	}
	if err != nil {
		return ports.HostIdentity{}, durable.Explain("open", path, err)
	}
	defer root.Close()
	d := &Dir{root: root}
	for {
		set, err := d.readFiles()
		if err != nil {
			return ports.HostIdentity{}, err
		}
		// A commit that overlapped the reading has either left its journal, or replaced agent.crt.
		if journal, err := d.readJournal(); err != nil {
			return ports.HostIdentity{}, err
		} else if journal != nil {
			return d.decode(*journal)
		}
		if cert, err := d.read(certFile); err != nil || string(cert) == string(set.Cert) {
			return d.decode(set)
		}
	}
}
