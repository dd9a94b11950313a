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

	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/domain/fault"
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
	dirMode fs.FileMode = 0o700
)

// ErrLocked marks the refusal of a directory that another process holds.
var ErrLocked = errors.New("another scout is using it")

// Dir is a data directory that this process alone may change. It is not for concurrent use.
type Dir struct {
	root  *os.Root
	lock  *os.File
	files Files
}

var _ ports.DataDir = (*Dir)(nil)

// Open makes the directory if need be, closes it to other users and locks it.
func Open(path string) (*Dir, error) {
	if err := create(filepath.Clean(path)); err != nil {
		return nil, durable.Explain("create", path, err)
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, durable.Explain("open", path, err)
	}
	d := &Dir{root: root, files: disk{root}}
	if err := d.claim(); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func create(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.MkdirAll(path, dirMode); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(path))
}

// claim locks the directory itself: that needs no space, and leaves no file behind.
func (d *Dir) claim() (err error) {
	if d.lock, err = d.root.Open("."); err != nil {
		return d.explain("open", ".", err)
	}
	err = syscall.Flock(int(d.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return fault.LocalState.Errorf("%s is locked: %w", d.root.Name(), ErrLocked).
			Hint("stop it first (`systemctl stop scout`), or choose another directory with --data-dir")
	}
	if err != nil {
		return d.explain("lock", ".", err)
	}
	info, err := d.lock.Stat()
	switch {
	case err != nil:
		return d.explain("open", ".", err)
	case info.Mode()&fs.ModeSticky != 0:
		return fault.LocalState.Errorf("%s is shared by all users, and Scout would close it to them", d.root.Name()).
			Hint("name a directory of its own with --data-dir")
	case info.Mode().Perm() != dirMode:
		return d.explain("set the mode of", ".", d.lock.Chmod(dirMode))
	}
	return nil
}

// Intercept passes every later change through a wrapper of the real steps.
func (d *Dir) Intercept(wrap func(Files) Files) { d.files = wrap(d.files) }

// Close gives up the lock.
func (d *Dir) Close() {
	// Closing is not enough while a child process, just forked, still has the descriptor.
	_ = syscall.Flock(int(d.lock.Fd()), syscall.LOCK_UN)
	_ = d.lock.Close()
	_ = d.root.Close()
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
