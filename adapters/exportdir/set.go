package exportdir

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

const (
	certFile  = "cert.pem"
	keyFile   = "key.pem"
	chainFile = "ca.pem"
	current   = "current"

	setPrefix = ".set-"
	// reloadedMark is in a set for which the reload command has succeeded.
	reloadedMark = ".reloaded"
)

var linkNames = []string{certFile, keyFile, chainFile, current}

type file struct {
	name    string
	content []byte
	mode    fs.FileMode
	group   int
}

// setOf checks the settings, and returns the files to export.
func (d Dir) setOf(id ports.HostIdentity) ([]file, error) {
	group, err := d.groupID()
	key := file{keyFile, id.Key, 0o640, group}
	if group == noGroup {
		key.mode = 0o600
	}
	return []file{
		key,
		{certFile, pki.EncodeCertificates(id.Cert), 0o644, noGroup},
		{chainFile, pki.EncodeCertificates(id.Chain...), 0o644, noGroup},
	}, cmp.Or(err, d.Check())
}

func holds(root *os.Root, folder string, set []file) bool {
	for _, f := range set {
		content, readErr := root.ReadFile(path.Join(folder, f.name))
		info, err := root.Stat(path.Join(folder, f.name))
		if readErr != nil || err != nil || !bytes.Equal(content, f.content) ||
			info.Mode() != f.mode || f.group != noGroup && int(statOf(info).Gid) != f.group {
			return false
		}
	}
	return true
}

func (d Dir) setLink() string   { return cmp.Or(d.link, current) }
func (d Dir) setPrefix() string { return cmp.Or(d.prefix, setPrefix) }

func (d Dir) reloaded(root *os.Root) bool {
	_, err := root.Stat(path.Join(d.setLink(), reloadedMark))
	return err == nil
}

func (d Dir) isOurs(name string) bool {
	target, _ := os.Readlink(filepath.Join(d.Path, name))
	return target == path.Join(d.setLink(), name) || name == d.setLink() && strings.HasPrefix(target, d.setPrefix())
}

// checkNamesAreOurs keeps a mistyped --export-dir from overwriting another program's files.
func (d Dir) checkNamesAreOurs(names []string) error {
	for _, name := range names {
		if _, err := os.Lstat(filepath.Join(d.Path, name)); err == nil && !d.isOurs(name) {
			return fault.Usage.Errorf("%s is not Scout's, and would be overwritten", filepath.Join(d.Path, name)).
				Hint("move it away, or give --export-dir a directory of its own")
		}
	}
	return nil
}

// switchTo makes the links first, so that even the first set appears all at once.
func (d Dir) switchTo(root *os.Root, set []file) error {
	for _, f := range set {
		if err := d.change(func() error { return root.Symlink(path.Join(d.setLink(), f.name), f.name) }); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	if !holds(root, d.setLink(), set) {
		if err := d.removeOldSets(root); err != nil {
			return err
		}
		folder := d.setPrefix() + rand.Text()
		err := d.change(
			func() error { return d.stage(root, folder, set) },
			func() error { return root.Symlink(folder, folder+".link") },
			func() error { return syncFolder(root, ".") },
			func() error { return root.Rename(folder+".link", d.setLink()) })
		if err != nil {
			return err
		}
	}
	// Sync even if nothing was switched: an earlier process may have died between its rename and its sync.
	return d.change(func() error { return syncFolder(root, ".") })
}

func (d Dir) stage(root *os.Root, folder string, set []file) error {
	if err := root.Mkdir(folder, 0o700); err != nil {
		return err
	}
	for _, f := range set {
		if err := d.change(func() error { return d.writeFile(root, folder, f) }); err != nil {
			return err
		}
	}
	handle, err := openFolder(root, folder)
	if err != nil {
		return err
	}
	return errors.Join(handle.Chmod(dirMode), durable.InheritOwner(root, handle.Chown), handle.Sync(), handle.Close())
}

func (d Dir) writeFile(root *os.Root, folder string, f file) error {
	handle, err := root.OpenFile(path.Join(folder, f.name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer handle.Close()
	if err := durable.InheritOwner(root, handle.Chown); err != nil {
		return err
	}
	if f.group != noGroup {
		if err := handle.Chown(-1, f.group); err != nil {
			return fault.LocalState.Errorf("cannot give the exported key to the group %s: %w", d.Group, errors.Unwrap(err)).Code(fault.Forbidden).
				Hint("make Scout's user a member (`usermod -aG %s scout`), and restart Scout", d.Group)
		}
	}
	_, err = handle.Write(f.content)
	return errors.Join(err, handle.Chmod(f.mode), handle.Sync())
}

func syncFolder(root *os.Root, folder string) error {
	handle, err := openFolder(root, folder)
	if err != nil {
		return err
	}
	return errors.Join(handle.Sync(), handle.Close())
}

// removeOldSets also removes what a crash left half made.
func (d Dir) removeOldSets(root *os.Root) error {
	inUse, err := root.Readlink(d.setLink())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	names, err := fs.Glob(root.FS(), d.setPrefix()+"*")
	for _, name := range names {
		if err == nil && name != inUse {
			err = d.change(func() error { return root.RemoveAll(name) })
		}
	}
	return err
}

// change takes steps in order, up to the first that fails.
func (d Dir) change(steps ...func() error) error {
	for _, step := range steps {
		if d.step != nil {
			if err := d.step(); err != nil {
				return err
			}
		}
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
