package statedir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kballard/go-shellquote"
	"golang.org/x/sys/unix"

	"cyphers.example/scout/adapters/internal/datadir"
	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/domain/fault"
)

// roomForCommit is ample space for a pending key, a journal and the staged files.
const roomForCommit = 64 << 10

// Audit finds wrong modes and owners, and a disk on which the next rotation would fail.
// Unfinished reports a journal that has yet to be installed. Audit changes nothing.
func Audit(path string) (problems []error, unfinished bool) {
	dir, err := os.Stat(path)
	if err != nil || !dir.IsDir() {
		return nil, false // Peek says why
	}
	add := func(err error) {
		if err != nil {
			problems = append(problems, err)
		}
	}
	add(auditMode(path, dir, datadir.Mode))
	for _, f := range (fileSet{}).files() {
		name := filepath.Join(path, f.name)
		if info, err := os.Stat(name); err == nil {
			add(auditMode(name, info, f.mode))
			add(auditOwner(name, info, dir))
		}
	}
	add(auditDisk(path))
	if _, err := os.Stat(filepath.Join(path, journalFile)); err != nil {
		return problems, false
	}
	// Using the journal's certificate retires the old one, so a power cut must not be able to undo it.
	add(durable.SyncDir(path))
	return problems, true
}

// auditMode accepts a file that is stricter than Scout makes it, if its owner can still read it.
func auditMode(path string, info fs.FileInfo, want fs.FileMode) error {
	have, needed := info.Mode().Perm(), fs.FileMode(0o400)
	if info.IsDir() {
		needed = want
	}
	why := "other users have too much access"
	if have&^want&0o077 == 0 {
		if why = "its owner lacks access"; have&needed == needed {
			return nil
		}
	}
	return fault.LocalState.Errorf("%s has mode %04o, not %04o: %s", path, have, want, why).Hint("chmod %04o %s", want, shellquote.Join(path))
}

func auditOwner(path string, info, dir fs.FileInfo) error {
	have, want := durable.Owner(info), durable.Owner(dir)
	if have == want {
		return nil
	}
	return fault.LocalState.Errorf("%s belongs to user %d, and its directory to user %d", path, have, want).Hint("chown %d %s", want, shellquote.Join(path))
}

func auditDisk(path string) error {
	if err := unix.Access(path, unix.W_OK); errors.Is(err, unix.EROFS) {
		return durable.Explain("write to", path, err)
	}
	var disk unix.Statfs_t
	// Some file systems report no blocks at all.
	if unix.Statfs(path, &disk) == nil && disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < roomForCommit {
		return fault.LocalState.Errorf("the disk of %s is full, so the next rotation would fail", path).Hint("free some space on that disk")
	}
	return nil
}
