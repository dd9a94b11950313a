package statedir

import (
	"cmp"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// Commit implements ports.DataDir. Renaming the journal is the commit point. Everything that
// needs space comes before it, so a full disk leaves the old identity in place.
func (d *Dir) Commit(next ports.HostIdentity) error {
	if err := d.checkNotTaken(); err != nil {
		return err
	}
	set := encode(next)
	set.State = d.rewriteState(next.State)
	journal := file{journalFile, encodeJournal(set), private}
	if err := d.stage(append(set.files(), journal)...); err != nil {
		return err
	}
	if err := d.place(journal); err != nil {
		return err
	}
	return d.install(set)
}

// install moves a staged set into place. The journal goes last, and only once the rest is durable.
func (d *Dir) install(set fileSet) error {
	d.remember(set)
	if err := d.removeAll(pendingPrefix); err != nil {
		return err
	}
	if err := d.place(set.files()...); err != nil {
		return err
	}
	if err := d.remove(journalFile); err != nil {
		return err
	}
	return d.sync()
}

// Load implements ports.DataDir.
func (d *Dir) Load() (ports.HostIdentity, error) {
	if err := d.checkHeld(); err != nil {
		return ports.HostIdentity{}, err
	}
	journal, journalErr := d.readJournal()
	if journal != nil {
		return d.rollForward(*journal)
	}
	set, readErr := d.readFiles()
	stored, err := d.decode(set)
	if err = cmp.Or(journalErr, readErr, err); err == nil {
		_ = d.removeAll(stagedPrefix) // harmless if they stay
		if d.stored == nil && stored.Cert != nil {
			d.remember(set)
		}
	}
	return stored, err
}

func (d *Dir) rollForward(set fileSet) (ports.HostIdentity, error) {
	stored, err := d.decode(set)
	if err != nil {
		return stored, err
	}
	// Using the new certificate retires the old one, so a power cut must not be able to undo it.
	if err := d.sync(); err != nil {
		return stored, err
	}
	d.remember(set)
	if stored.Unfinished = d.stage(set.files()...); stored.Unfinished == nil {
		stored.Unfinished = d.install(set)
	}
	return stored, nil
}

// SaveState implements ports.DataDir.
func (d *Dir) SaveState(state ports.HostState) error {
	// The next start would install the journal's state over this one.
	if journal, err := d.read(journalFile); err != nil || journal != nil {
		return cmp.Or[error](err, fault.LocalState.Errorf("the last change to %s is not finished", d.root.Name()).
			Hint("check the disk; Scout finishes it by itself"))
	}
	if err := d.checkNotTaken(); err != nil {
		return err
	}
	content := d.rewriteState(state)
	err := d.write(stateFile, content)
	if err == nil && d.stored != nil {
		d.stored.State = content
	}
	return err
}

// Erase implements ports.DataDir. It removes agent.crt and then the journal, so a crash leaves
// either no identity, or a journal that restores a whole one.
func (d *Dir) Erase() error {
	d.stored = nil
	for _, name := range []string{certFile, journalFile} {
		if err := d.remove(name); err != nil {
			return err
		}
		if err := d.sync(); err != nil {
			return err
		}
	}
	return cmp.Or(d.remove(workloadsFile, keyFile, chainFile, stateFile, addressesFile, hostTrustFile, receiptFile), d.removeAll(pendingPrefix), d.removeAll(stagedPrefix), d.sync())
}

func (d *Dir) readFiles() (fileSet, error) {
	var first error
	read := func(name string) []byte {
		content, err := d.read(name)
		first = cmp.Or(first, err)
		return content
	}
	// Peek relies on agent.crt being read first and installed last.
	set := fileSet{Cert: read(certFile), Key: read(keyFile), Chain: read(chainFile), State: read(stateFile)}
	return set, first
}

// readJournal returns nil if there is none.
func (d *Dir) readJournal() (*fileSet, error) {
	content, err := d.read(journalFile)
	if err != nil || content == nil {
		return nil, err
	}
	set, err := decodeJournal(content)
	if err != nil {
		return nil, d.refuse(journalFile, err)
	}
	return &set, nil
}
