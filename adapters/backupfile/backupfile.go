// Package backupfile writes a backup atomically, and never over a file that is not a backup.
package backupfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/fault"
)

// Save stores what write produces with mode 0600, after reading it back and verifying it.
// The file is durable when Save returns.
func Save(path string, write func(io.Writer) error) (setup.Manifest, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := checkReplaceable(path); err != nil {
		return setup.Manifest{}, err
	}
	dir := filepath.Dir(path)
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return setup.Manifest{}, cannotWrite(path, err)
	}
	defer func() { _ = file.Cleanup() }()
	if err := write(diskWriter{file, path}); err != nil {
		return setup.Manifest{}, err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return setup.Manifest{}, cannotWrite(path, err)
	}
	archive, err := setup.OpenArchive(file)
	if err == nil {
		err = archive.Verify()
	}
	if err != nil {
		return setup.Manifest{}, fault.KindOf(err).Errorf("%w", err).Hint("nothing was saved; try again")
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return setup.Manifest{}, cannotWrite(path, err)
	}
	return archive.Manifest, cannotWrite(path, durable.SyncDir(dir))
}

func checkReplaceable(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return cannotWrite(path, err)
	}
	if info.Mode().IsRegular() {
		old, err := os.Open(path)
		if err != nil {
			return cannotWrite(path, err)
		}
		defer old.Close()
		if _, err := setup.OpenArchive(old); info.Size() == 0 || !errors.Is(err, setup.ErrNotBackup) {
			return nil
		}
	}
	return fault.Usage.Errorf("%s exists, and is not a backup", path).Hint("name a new file, or an earlier backup to replace")
}

// diskWriter marks the disk's errors, to tell them from those of the source.
type diskWriter struct {
	io.Writer
	path string
}

func (e diskWriter) Write(p []byte) (int, error) {
	n, err := e.Writer.Write(p)
	return n, cannotWrite(e.path, err)
}

func cannotWrite(path string, err error) error {
	if err == nil {
		return nil
	}
	return fault.LocalState.Errorf("%w", durable.Explain("write", path, err)).
		Hint("choose a file in a directory that exists, has space, and that this user may write to")
}
