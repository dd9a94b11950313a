package sqlstore

import (
	"context"
	"database/sql/driver"
	"encoding/binary"
	"fmt"
	"os"
	"sync"

	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// These are from SQLite's file format.
const (
	logSuffix, indexSuffix = "-wal", "-shm"
	userVersionOffset      = 60
	logMagic               = 0x377f0682 // its last bit varies
)

// files notices when SQLite's files are deleted or replaced. SQLite itself goes on writing to the
// ones that it has open, and a restart would lose those writes.
type files struct {
	path string

	mu     sync.Mutex
	opened map[string]os.FileInfo
	// main stays open until the store has closed, since closing it drops this process's locks on the file.
	main *os.File
	// stamp is the highest that main has held. Each probe raises it, so an older copy has a lower one.
	stamp uint32
}

// remember records which files are open. One connection must stay open from then on, or SQLite deletes its log.
func (f *files) remember() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.opened = map[string]os.FileInfo{}
	for _, path := range []string{f.path, f.path + logSuffix, f.path + indexSuffix} {
		info, err := os.Stat(path)
		if err != nil {
			return durable.Explain("open", path, err)
		}
		f.opened[path] = info
	}
	return nil
}

// watchContent makes check also notice a file that was overwritten in place.
func (f *files) watchContent() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.main != nil || !f.inPlace(f.path) {
		return nil
	}
	if f.main, err = os.Open(f.path); err != nil {
		return durable.Explain("open", f.path, err)
	}
	return nil
}

func (f *files) inPlace(path string) bool {
	info, err := os.Stat(path)
	return err == nil && os.SameFile(info, f.opened[path])
}

// changed returns the path of a file that is not the one in use, the main file before the others.
func (f *files) changed() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch log := f.path + logSuffix; {
	case f.opened == nil:
		return ""
	case !f.inPlace(f.path) || f.rolledBack():
		return f.path
	case !f.inPlace(log) || emptied(log):
		return log
	case !f.inPlace(f.path + indexSuffix):
		return f.path + indexSuffix
	}
	return ""
}

func (f *files) rolledBack() bool {
	if f.main == nil {
		return false
	}
	stamp, ok := readNumber(f.main, userVersionOffset)
	f.stamp = max(f.stamp, stamp)
	return !ok || stamp < f.stamp
}

// emptied reports whether a log was cut short and then written to, which leaves a hole in place of its header.
func emptied(path string) bool {
	log, err := os.Open(path) // SQLite holds no lock on this file
	if err != nil {
		return false
	}
	defer log.Close()
	magic, ok := readNumber(log, 0)
	return ok && magic&^1 != logMagic
}

func readNumber(file *os.File, offset int64) (uint32, bool) {
	var number [4]byte
	_, err := file.ReadAt(number[:], offset)
	return binary.BigEndian.Uint32(number[:]), err == nil
}

func (f *files) check() error {
	path := f.changed()
	if path == "" {
		return nil
	}
	return because(ports.ErrReplaced, fault.LocalState.Errorf("%s was deleted or replaced while the Hub had it open, so the Hub stores nothing", path).
		Code(fault.Unavailable).
		Hint("move the file back; or else run `scout-hub backup` before you stop the Hub, and restore that into an empty directory"))
}

func (f *files) close() {
	if f != nil && f.main != nil {
		_ = f.main.Close() // it was only read
	}
}

// checkFiles fails if a restart would not find what is written now.
func (d *database) checkFiles() error {
	if d.files == nil {
		return nil
	}
	return d.files.check()
}

// rescueLog copies a deleted log into the main file, so that a restart finds what was acknowledged earlier.
func (s *Store) rescueLog(ctx context.Context) {
	if log := s.files.path + logSuffix; s.files.changed() == log && !emptied(log) {
		_, _ = s.probes.ExecContext(context.WithoutCancel(ctx), `PRAGMA wal_checkpoint(PASSIVE)`) // the next probe tries again
	}
}

// stamp is a probe's write. It raises a number in the file's header that nothing else uses.
func (tx *transaction) stamp() error {
	stamp, err := tx.number(`PRAGMA user_version`)
	if err != nil {
		return err
	}
	return tx.exec(fmt.Sprintf(`PRAGMA user_version = %d`, stamp+1))
}

// sameFiles opens no connection to other files than those in use. SQLite would create them, or mix old and new ones.
type sameFiles struct {
	driver.Connector
	files *files
}

func (c sameFiles) Connect(ctx context.Context) (driver.Conn, error) {
	if err := c.files.check(); err != nil {
		return nil, err
	}
	return c.Connector.Connect(ctx)
}
