package statedir

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/test/rig"
)

// swapping moves the directory at the first write, as if that happened during a commit.
type swapping struct {
	Files
	swap func()
}

func (s *swapping) Write(name string, content []byte, mode fs.FileMode) error {
	if s.swap != nil {
		s.swap()
		s.swap = nil
	}
	return s.Files.Write(name, content, mode)
}

func TestACommitIntoADirectoryThatLeavesItsPathFails(t *testing.T) {
	dir, path := enrolled(t)
	before := rig.Must(Peek(path))
	rig.Must(dir.Verify())
	dir.Intercept(func(files Files) Files {
		return &swapping{files, func() { rig.OK(t, os.Rename(path, path+".moved")) }}
	})
	if err := dir.Commit(sample(t, "new")); fault.KindOf(err) != fault.LocalState {
		t.Fatalf("got %v", err)
	}
	if _, err := dir.Load(); err == nil {
		t.Error("the moved directory's journal was loaded")
	}
	rig.OK(t, dir.Restore())
	if after := rig.Must(dir.Load()); !after.Cert.Equal(before.Cert) {
		t.Error("the identity that was in use is not back")
	}
	if _, err := Open(path); err == nil {
		t.Error("the new directory is not locked")
	}
}

func TestRestoreKeepsTheOwnerOfKeysAndTheHubsAddresses(t *testing.T) {
	dir, path := enrolled(t)
	owner := rig.Must(dir.Owner())
	rig.OK(t, dir.Commit(sample(t, "new")))
	rig.OK(t, dir.SaveAddresses([]policy.SignedAddresses{"list"}))
	rig.Must(dir.Verify())
	rig.OK(t, os.RemoveAll(path))
	rig.OK(t, dir.Restore())
	if after := rig.Must(dir.Owner()); after != owner {
		t.Errorf("the owner went from %s to %s", owner, after)
	}
	if lists := dir.readAddresses(); len(lists) != 1 {
		t.Errorf("the addresses are %v", lists)
	}
}

func TestRestoreLeavesAloneWhatIsNotItsOwn(t *testing.T) {
	for name, change := range map[string]func(dir *Dir, path string){
		"an erased identity": func(dir *Dir, _ string) { rig.Check(dir.Erase()) },
		"a deleted parent":   func(_ *Dir, path string) { rig.Check(os.RemoveAll(filepath.Dir(path))) },
		"a parent made again": func(_ *Dir, path string) {
			rig.Check(os.RemoveAll(filepath.Dir(path)))
			rig.Check(os.Mkdir(filepath.Dir(path), 0o700))
		},
		"another process's directory": func(_ *Dir, path string) {
			rig.Check(os.RemoveAll(path))
			t.Cleanup(rig.Must(Open(path)).Close)
		},
	} {
		dir, path := enrolled(t)
		rig.Must(dir.Verify())
		change(dir, path)
		err := dir.Restore()
		if left, _ := os.ReadDir(path); len(left) > 0 {
			t.Errorf("%s: Restore returned %v, and wrote %v", name, err, left)
		}
	}
}

func TestAScoutIsFoundWithoutItsDirectoryUntilItEnds(t *testing.T) {
	path := filepath.Join(t.TempDir(), "data")
	dir := rig.Must(Open(path))
	rig.Must(dir.Verify())
	rig.OK(t, CheckDisplaced(path))
	rig.OK(t, os.Remove(path))
	rig.OK(t, CheckDisplaced(path+"2"))
	deleted := CheckDisplaced(path)
	rig.OK(t, os.Mkdir(path, 0o700))
	if replaced := CheckDisplaced(path); deleted == nil || replaced == nil {
		t.Errorf("deleted: %v; replaced: %v", deleted, replaced)
	}
	dir.Close()
	rig.OK(t, CheckDisplaced(path))
}
