// Package exportdir hands a host's identity to other programs, as cert.pem, key.pem and ca.pem.
//
// The three names are links through one more link, "current", to a hidden folder that never
// changes. One rename of that link switches them all, so a crash leaves the old set or the new.
// The bundle and the CRLs are switched in the same way, through a link of their own.
package exportdir

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/hosttrust"
	"cyphers.example/scout/ports"
)

const (
	noGroup             = -1
	dirMode fs.FileMode = 0o755
)

// Dir is an export directory. The caller holds the data directory's lock, except for Check and Verify.
type Dir struct {
	Path string
	// Group, a name or a number, may read the key. Without one, only the owner may.
	Group  string
	Reload Command
	// When root makes the directory, DataDir's owner gets it, so that the service can write there.
	DataDir string
	// ReloadOnBundle runs Reload for a new bundle.pem or crl.pem too.
	ReloadOnBundle bool

	// link leads to the set in use, and prefix starts the name of each. They are empty for an identity's.
	link, prefix string
	// step, if set, comes before each change, and may stop it.
	step func() error
}

// Check finds what is wrong with the settings. It changes nothing.
func (d Dir) Check() error {
	if _, err := d.groupID(); err != nil {
		return err
	}
	path, _ := filepath.Abs(d.Path)
	data, _ := filepath.Abs(d.DataDir)
	if inside, err := filepath.Rel(data, path); err == nil && filepath.IsLocal(inside) {
		return fault.Usage.Errorf("--export-dir lies in the data directory, which is closed to other users").Hint("choose one outside %s", d.DataDir)
	}
	return d.checkPlace(linkNames)
}

// checkPlace refuses a directory that others can change, or in which one of the names is taken.
func (d Dir) checkPlace(names []string) error {
	info, err := os.Stat(d.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return d.explain("open", err)
	case !info.IsDir() || info.Mode().Perm()&0o002 != 0:
		return fault.Usage.Errorf("%s is not a directory, or any user may write there", d.Path).Hint("give --export-dir a directory of its own")
	}
	return d.checkNamesAreOurs(names)
}

// Write makes the directory hold this identity. If it already does, nothing is switched.
func (d Dir) Write(id ports.HostIdentity) error {
	return d.writeThen(id, func(*os.Root) error { return nil })
}

// Install is Write, and then the reload command, unless that has already succeeded for this set.
func (d Dir) Install(ctx context.Context, id ports.HostIdentity) error {
	return d.writeThen(id, func(root *os.Root) error { return d.reloadOnce(ctx, root) })
}

// reloadOnce runs the reload command unless it has succeeded for the current set, and then removes the old sets.
func (d Dir) reloadOnce(ctx context.Context, root *os.Root) error {
	if !d.reloaded(root) {
		if err := d.Reload.run(ctx, d.Path); err != nil {
			return err
		}
		// If this is lost in a crash, the command runs once more.
		if err := d.writeFile(root, d.setLink(), file{name: reloadedMark, mode: 0o644, group: noGroup}); err != nil {
			return d.explain("write to", err)
		}
	}
	return d.explain("clean", d.removeOldSets(root))
}

func (d Dir) writeThen(id ports.HostIdentity, then func(*os.Root) error) error {
	want, err := d.setOf(id)
	if err != nil {
		return err
	}
	root, err := d.open(true)
	if err != nil {
		return d.explain("create", err)
	}
	defer root.Close()
	if err := d.switchTo(root, want); err != nil {
		return d.explain("write to", err)
	}
	return then(root)
}

// Verify fails unless Install has nothing left to do. It changes nothing.
func (d Dir) Verify(id ports.HostIdentity) error {
	const fix = "`systemctl restart scout` repairs it, or `scout status` then says what stops it"
	want, err := d.setOf(id)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(d.Path)
	if err == nil {
		defer root.Close()
	}
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return d.explain("open", err)
	case err != nil || !holds(root, ".", want):
		return fault.LocalState.Errorf("%s does not hold the present identity with the modes and group asked for", d.Path).Hint(fix)
	case len(d.Reload.Argv) > 0 && !d.reloaded(root):
		return fault.LocalState.Errorf("the reload command has not succeeded since %s was switched", d.Path).Hint(fix)
	}
	return nil
}

// Erase deletes what was exported, and nothing else.
func (d Dir) Erase() error {
	return cmp.Or(d.erase(linkNames...), d.WriteTrust(hosttrust.Trust{}))
}

func (d Dir) erase(names ...string) error {
	root, err := d.open(false)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return d.explain("open", err)
	}
	defer root.Close()
	return d.explain("clean", errors.Join(d.unlink(root, names...), d.removeOldSets(root)))
}

// unlink removes those of the names that are our links.
func (d Dir) unlink(root *os.Root, names ...string) (err error) {
	for _, name := range names {
		if d.isOurs(name) {
			err = errors.Join(err, root.Remove(name))
		}
	}
	return err
}

func (d Dir) groupID() (int, error) {
	if d.Group == "" {
		return noGroup, nil
	}
	number := d.Group
	if group, err := user.LookupGroup(d.Group); err == nil {
		number = group.Gid
	}
	id, err := strconv.ParseUint(number, 10, 31)
	if err != nil {
		return 0, fault.Usage.Errorf("--export-group: this host has no group %q", d.Group).Hint("make it with groupadd, or give a group's number")
	}
	return int(id), nil
}

func statOf(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

func (d Dir) explain(verb string, err error) error {
	if err == nil || fault.CodeOf(err) == fault.Forbidden {
		return err
	}
	return fault.LocalState.Errorf("%w", durable.Explain(verb, d.Path, err)).
		Hint("check that Scout's user may write there (under systemd, see ReadWritePaths=) and that the disk has space, or choose another --export-dir")
}

// open returns the directory for changing it, and makes it first if asked to.
func (d Dir) open(create bool) (*os.Root, error) {
	path, err := filepath.Abs(d.Path)
	if err != nil {
		return nil, err
	}
	top, rest := split(path)
	base, err := os.OpenRoot(top)
	if err != nil {
		return nil, err
	}
	defer base.Close()
	if create {
		if err := d.create(base, rest, true); err != nil {
			return nil, err
		}
	}
	return base.OpenRoot(rest)
}

// split cuts a path after the last directory that exists. For root it cuts after the first that
// belongs to another user, so that none of that user's links can lead root out of it.
func split(path string) (top, rest string) {
	top, names := "/", strings.Split(path, "/")[1:]
	for len(names) > 0 {
		next := filepath.Join(top, names[0])
		info, err := os.Stat(next)
		if err != nil {
			break
		}
		top, names = next, names[1:]
		if os.Geteuid() == 0 && statOf(info).Uid != 0 {
			break
		}
	}
	return top, filepath.Clean(filepath.Join(names...))
}

// create is MkdirAll with modes that ignore the umask, which would shut the readers out.
// A directory gets its name last, so that a crash cannot leave it with the wrong mode or owner.
func (d Dir) create(base *os.Root, path string, handOver bool) error {
	if _, err := base.Stat(path); path == "." || !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(path)
	if err := d.create(base, parent, false); err != nil {
		return err
	}
	staged := filepath.Join(parent, ".scout-"+rand.Text())
	if err := base.Mkdir(staged, 0o700); err != nil {
		return err
	}
	defer func() { _ = base.Remove(staged) }()
	handle, err := openFolder(base, staged)
	if err != nil {
		return err
	}
	defer handle.Close()
	if err := handle.Chmod(dirMode); err != nil {
		return err
	}
	if data, err := os.Stat(d.DataDir); err == nil && os.Geteuid() == 0 && handOver {
		if err := handle.Chown(int(statOf(data).Uid), int(statOf(data).Gid)); err != nil {
			return err
		}
	}
	if err := base.Rename(staged, path); err != nil {
		return err
	}
	return syncFolder(base, parent)
}

// openFolder refuses a file that has been put in a folder's place.
func openFolder(root *os.Root, folder string) (*os.File, error) {
	return root.OpenFile(folder, os.O_RDONLY|syscall.O_DIRECTORY, 0)
}
