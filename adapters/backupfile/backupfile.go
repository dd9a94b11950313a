// Package backupfile writes and opens backups, plain or encrypted with age. It writes a file
// atomically, and never over one that is not a backup.
package backupfile

import (
	"bytes"
	"crypto/sha256"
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

// SaveFor stores the backup that write produces with mode 0600, encrypted if there are recipients.
// The file is verified and durable when SaveFor returns.
func SaveFor(path string, recipients Recipients, write func(io.Writer) error) (setup.Manifest, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := checkReplaceable(path, len(recipients) > 0); err != nil {
		return setup.Manifest{}, err
	}
	dir := filepath.Dir(path)
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return setup.Manifest{}, cannotWrite(path, err)
	}
	defer func() { _ = file.Cleanup() }()
	written := sha256.New()
	disk := explainedWriter{file, func(err error) error { return cannotWrite(path, err) }}
	manifest, err := writeVerified(io.MultiWriter(disk, written), recipients, write)
	if err != nil {
		return setup.Manifest{}, err
	}
	if err := readBack(file, written.Sum(nil)); err != nil {
		return setup.Manifest{}, cannotWrite(path, err)
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return setup.Manifest{}, cannotWrite(path, err)
	}
	return manifest, cannotWrite(path, durable.SyncDir(dir))
}

// readBack compares checksums, since the Hub has no key to decrypt the file with.
func readBack(file io.ReadSeeker, want []byte) error {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	read := sha256.New()
	if _, err := io.Copy(read, file); err != nil {
		return err
	}
	if !bytes.Equal(read.Sum(nil), want) {
		return errors.New("what was read back differs from what was written")
	}
	return nil
}

func checkReplaceable(path string, encrypting bool) error {
	const hint = "name a new file, or an earlier backup to replace"
	notBackup := fault.Usage.Errorf("%s exists, and is not a backup", path).Hint(hint)
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return cannotWrite(path, err)
	case !info.Mode().IsRegular():
		return notBackup
	case info.Size() == 0:
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return cannotWrite(path, err)
	}
	defer file.Close()
	old, encrypted := detectAge(file)
	switch {
	case !encrypted:
		if _, err := setup.OpenArchive(old); errors.Is(err, setup.ErrNotBackup) {
			return notBackup
		}
	case !hasMarker(old):
		return fault.Usage.Errorf("%s exists, and is an age file that `scout-hub backup` did not encrypt", path).Hint(hint)
	case !encrypting:
		// Whatever copies this file elsewhere relies on its being encrypted.
		return fault.Usage.Errorf("%s is an encrypted backup, and this one would not be encrypted", path).
			Hint("give --recipient, or name another file")
	}
	return nil
}

func cannotWrite(path string, err error) error {
	if err == nil {
		return nil
	}
	return fault.LocalState.Errorf("%w", durable.Explain("write", path, err)).
		Hint("choose a file in a directory that exists, has space, and that this user may write to")
}
