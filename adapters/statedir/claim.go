package statedir

import (
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"cyphers.example/scout/domain/fault"
)

// The lock and the control socket go with a directory that is deleted or replaced. So that other commands still
// find a running Scout, it also holds a claim: a read lock on one byte of the parent directory, which leaves no
// file. The directory's name chooses a range of offsets, and its inode the byte in that range.
const claimRange = 1 << 30

// claimFor returns the parent of a path, and the start of the path's range.
func claimFor(path string) (parent string, start int64) {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	return filepath.Dir(path), int64(crc32.ChecksumIEEE([]byte(filepath.Base(path)))) * claimRange
}

// claimOffset is never the first or last of a range, since a lock of no length reaches to the end of the file.
func claimOffset(dir fs.FileInfo) int64 { return 1 + int64(statOf(dir).Ino%(claimRange-2)) }

func statOf(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

// claim does nothing where the parent cannot be read. A deleted directory is then not made again.
func (d *Dir) claim() {
	if d.parent != nil {
		return
	}
	locked, err := d.lock.Stat()
	if err != nil {
		return
	}
	parent, start := claimFor(d.root.Name())
	if d.parent, err = os.Open(parent); err == nil {
		_ = unix.FcntlFlock(d.parent.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: start + claimOffset(locked), Len: 1})
	}
}

func (d *Dir) dropClaim() {
	if d.parent != nil {
		_ = d.parent.Close()
		d.parent = nil
	}
}

func (d *Dir) parentInPlace() bool {
	if d.parent == nil {
		return false
	}
	atPath, err := os.Stat(d.parent.Name())
	opened, openedErr := d.parent.Stat()
	return err == nil && openedErr == nil && os.SameFile(atPath, opened)
}

// CheckDisplaced fails if a Scout is running whose directory was at this path, and has been deleted or replaced.
func CheckDisplaced(path string) error {
	name, start := claimFor(path)
	parent, err := os.Open(name)
	if err != nil {
		return nil //nolint:nilerr // no claim can be seen
	}
	defer parent.Close()
	var inPlace int64 // the offset of a Scout that has the directory at the path
	var owners []fs.FileInfo
	if dir, err := os.Stat(path); err == nil {
		inPlace, owners = claimOffset(dir), append(owners, dir)
	}
	locked := func(from, to int64) bool {
		lock := unix.Flock_t{Type: unix.F_WRLCK, Start: start + from, Len: to - from}
		return from < to && unix.FcntlFlock(parent.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
	}
	above, err := parent.Stat()
	if err != nil || !locked(0, inPlace) && !locked(inPlace+1, claimRange) {
		return nil //nolint:nilerr // no claim can be seen
	}
	displaced := slices.ContainsFunc(locksHeldBy(scoutUsers(append(owners, above)), above), func(at int64) bool {
		return start < at && at < start+claimRange && at != start+inPlace
	})
	if !displaced {
		return nil
	}
	return fault.LocalState.Errorf("%s was deleted or replaced under a running Scout, which still holds its identity", path).
		Hint("it puts the identity back within seconds, or logs why it cannot (`journalctl -u scout`); to give that identity up, stop Scout")
}
