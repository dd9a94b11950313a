package statedir

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"

	"cyphers.example/scout/adapters/internal/datadir"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

var _ ports.RestorableDir = (*Dir)(nil)

// storedFiles is what Restore writes.
type storedFiles struct {
	fileSet
	// records are put back where they are missing. Without them clean-up would not find the key in its token, nor
	// Scout a Hub that has moved.
	records []file
}

func (d *Dir) remember(set fileSet) {
	d.stored = &storedFiles{fileSet: set}
	for _, name := range []string{ownerFile, addressesFile, hostTrustFile, receiptFile} {
		if content, _ := d.read(name); len(content) > 0 { // most hosts have none
			d.stored.records = append(d.stored.records, file{name, content, private})
		}
	}
}

// Verify implements ports.RestorableDir.
func (d *Dir) Verify() (held bool, err error) {
	if err := d.checkHeld(); err != nil {
		return false, err
	}
	d.claim()
	changed, err := d.changedFiles()
	if err != nil || len(changed) == 0 {
		return true, err
	}
	return true, fault.LocalState.Errorf("%s was deleted or changed while Scout ran", d.pathOf(changed[0].name))
}

// Restore implements ports.RestorableDir.
func (d *Dir) Restore() error {
	if d.checkHeld() != nil {
		if err := d.reopen(); err != nil {
			return err
		}
	}
	changed, err := d.changedFiles()
	if err = cmp.Or(err, d.checkNotTaken()); err != nil || len(changed) == 0 {
		return err
	}
	for _, record := range d.stored.records {
		if content, _ := d.read(record.name); len(content) == 0 {
			changed = append([]file{record}, changed...)
		}
	}
	if err := d.stage(changed...); err != nil {
		return err
	}
	return d.place(changed...)
}

// changedFiles are those that differ from the stored identity, with the content that they should have.
func (d *Dir) changedFiles() (changed []file, _ error) {
	if journal, err := d.readJournal(); err != nil || journal != nil || d.stored == nil {
		return nil, err // the next start installs a journal over the four files
	}
	found, err := d.readFiles()
	for i, want := range d.stored.files() {
		if !bytes.Equal(want.content, found.files()[i].content) {
			changed = append(changed, want)
		}
	}
	return changed, err
}

// checkHeld fails unless the path still leads to the directory that is locked.
func (d *Dir) checkHeld() error {
	atPath, err := os.Stat(d.root.Name())
	if locked, lockErr := d.lock.Stat(); lockErr != nil || err != nil || !os.SameFile(atPath, locked) {
		return fault.LocalState.Errorf("%s was deleted or replaced while Scout was using it", d.root.Name()).
			Hint("`scout run` puts it back by itself if it can; `scout status` shows whether it has")
	}
	return nil
}

// checkNotTaken fails if someone has put another identity in place of the stored one.
func (d *Dir) checkNotTaken() error {
	if d.stored == nil {
		return nil
	}
	if journal, _ := d.readJournal(); journal != nil {
		return nil // this process wrote it, and the files are halfway to it
	}
	found, _ := d.readFiles() // a file that cannot be read is no identity
	return d.stored.checkNotTakenBy(found, d.root.Name())
}

// checkNotTakenBy takes a key of its own, with the certificate or state of another agent or of a later generation,
// for another identity. Anything less is damage, or an old copy.
func (s *storedFiles) checkNotTakenBy(found fileSet, path string) error {
	if found.Key == nil || bytes.Equal(found.Key, s.Key) {
		return nil
	}
	ownState, _ := decodeState(s.State)
	state, err := decodeState(found.State)
	taken := errors.Is(err, errNewer) || state.AgentID != "" && state.AgentID != ownState.AgentID
	own, ownErr := pki.ParseCertificates(s.Cert)
	if certs, err := pki.ParseCertificates(found.Cert); err == nil && ownErr == nil && !certs[0].Equal(own[0]) {
		taken = taken || identity.URIOf(certs[0]) != identity.URIOf(own[0]) ||
			pki.SerialOf(certs[0]).Generation() >= pki.SerialOf(own[0]).Generation()
	}
	if taken {
		return fault.LocalState.Errorf("%s holds another identity than the one in use", path).
			Hint("restart Scout to use that one; or move it away, and Scout puts its own back")
	}
	return nil
}

// reopen makes the directory again if need be, and moves the lock to it. A parent that has gone too means that
// Scout is being removed, and another device that the volume is not mounted: the key belongs in neither place.
func (d *Dir) reopen() error {
	path := d.root.Name()
	if !d.parentInPlace() {
		return fault.LocalState.Errorf("the directory above %s has gone too", path)
	}
	if err := os.Mkdir(path, datadir.Mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return d.explain("create", ".", err)
	}
	atPath, err := os.Stat(path)
	locked, lockErr := d.lock.Stat()
	if err = cmp.Or(err, lockErr); err != nil {
		return d.explain("open", ".", err)
	}
	if statOf(atPath).Dev != statOf(locked).Dev {
		return fault.LocalState.Errorf("%s is on another file system than before", path).Hint("mount its volume again")
	}
	// Looking before locking leaves another identity's directory alone, even for a moment.
	if err := d.checkFreeAt(path); err != nil {
		return err
	}
	next, err := Open(path)
	if errors.Is(err, ErrLocked) {
		return fault.LocalState.Errorf("%w", err).Hint("stop one of the two")
	} else if err != nil {
		return err
	}
	if err := d.checkFreeAt(path); err != nil {
		next.Close()
		return err
	}
	d.Close()
	d.root, d.lock, d.undo = next.root, next.lock, next.undo
	d.claim()
	return nil
}

// checkFreeAt is checkNotTaken for a directory that is not this one.
func (d *Dir) checkFreeAt(path string) error {
	if d.stored == nil {
		return nil
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return d.explain("open", ".", err)
	}
	defer root.Close()
	other := &Dir{root: root}
	if journal, err := other.read(journalFile); err != nil || journal != nil {
		return cmp.Or[error](err, fault.LocalState.Errorf("%s holds another process's unfinished commit", path).Hint("restart Scout to use that identity"))
	}
	found, err := other.readFiles()
	return cmp.Or(err, d.stored.checkNotTakenBy(found, path))
}
