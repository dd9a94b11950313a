package sqlstore

import (
	"cmp"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

var pragmas = url.Values{"_pragma": {
	"busy_timeout(15000)",
	"journal_mode(WAL)",
	"synchronous(FULL)",
	"wal_autocheckpoint(4096)",     // pages
	"journal_size_limit(33554432)", // the log grows past this only while an export holds it
	"temp_store(MEMORY)",           // a hardened service may have nowhere else to write
}, "_txlock": {"immediate"}} // a write transaction takes the lock as it begins

func openSQLite(location string) (database, error) {
	path, err := filepath.Abs(location)
	if err == nil {
		err = makePrivate(path)
	}
	if err != nil {
		return database{}, durable.Explain("open", location, err)
	}
	connector, err := sqlite.NewConnector((&url.URL{Scheme: "file", Path: path, RawQuery: pragmas.Encode()}).String())
	inUse := &files{path: path}
	guarded := sameFiles{connector, inUse}
	const stallHint = "look for a slow disk or another program that has the file locked"
	return database{
		connector: guarded, bulkConnector: guarded, files: inUse, name: "the database " + path, dialect: strings.NewReplacer(),
		hint: "try again; if it lasts, " + stallHint, stallHint: stallHint,
	}, err
}

// creating keeps SQLite from opening a file that makePrivate has open, because closing any descriptor of a file
// drops all of this process's locks on it.
var creating sync.Mutex

// makePrivate sets the file's mode and owner, which SQLite copies to the files beside it.
func makePrivate(path string) error {
	creating.Lock()
	defer creating.Unlock()
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err == nil {
		return cmp.Or(file.Close(), durable.InheritOwnerAt(path), durable.SyncDir(filepath.Dir(path)))
	}
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a file")
	case info.Mode().Perm() != 0o600:
		return os.Chmod(path, 0o600)
	}
	return nil
}

func isBusy(err error) bool {
	cause, ok := errors.AsType[*sqlite.Error](err)
	return ok && cause.Code()&0xff == sqlite3.SQLITE_BUSY
}

// explainSQLite returns nil for an error that may be transient.
func (d *database) explainSQLite(err *sqlite.Error) error {
	switch code := err.Code() & 0xff; {
	case code == sqlite3.SQLITE_FULL || err.Code() == sqlite3.SQLITE_IOERR_SHMSIZE:
		return d.full(err)
	case code == sqlite3.SQLITE_CORRUPT || code == sqlite3.SQLITE_NOTADB:
		return because(ports.ErrDamaged, d.damaged(err))
	case code == sqlite3.SQLITE_IOERR || code == sqlite3.SQLITE_CANTOPEN || code == sqlite3.SQLITE_READONLY || code == sqlite3.SQLITE_PERM:
		return fault.LocalState.Errorf("cannot use %s: %w", d.name, err).Code(fault.Unavailable).
			Hint("check that its disk has space and is sound, and that this user may write to its directory")
	case code == sqlite3.SQLITE_CONSTRAINT || code == sqlite3.SQLITE_TOOBIG || code == sqlite3.SQLITE_ERROR:
		return d.rejected(err)
	}
	return nil
}
