package statedir_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/adapters/statedir"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/faulty"
)

var open, sample, same, contents = statedir.OpenT, statedir.Sample, statedir.Same, statedir.Contents

// interrupt prepares a directory with an identity, if any, and a pending key, and runs change on a faulty disk.
func interrupt(t *testing.T, old ports.HostIdentity, disk *faulty.Disk, change func(*statedir.Dir) error) (path string, err error) {
	path = t.TempDir()
	dir := open(t, path)
	defer dir.Close()
	if old.Cert != nil {
		rig.OK(t, dir.Commit(old))
	}
	rig.OK(t, dir.SavePending("key", ports.PendingKey{Ref: []byte("key of new")}))
	dir.Intercept(disk.Wrap)
	return path, change(dir)
}

func TestACommitCutOffAnywhereLeavesOneWholeIdentity(t *testing.T) {
	next := sample(t, "new")
	for _, old := range []ports.HostIdentity{{}, sample(t, "old")} {
		for _, manner := range faulty.Manners() {
			outcomes := map[bool]int{}
			for at := 1; ; at++ {
				disk := &faulty.Disk{FailAt: at, Manner: manner}
				path, err := interrupt(t, old, disk, func(dir *statedir.Dir) error { return dir.Commit(next) })
				if !disk.Struck() {
					break
				}
				step := string(manner) + " at " + disk.Steps()[at-1]
				if fault.KindOf(err) != fault.LocalState {
					t.Errorf("%s: Commit returned %v", step, err)
				}
				peeked, err := statedir.Peek(path)
				rig.OK(t, err)
				dir := open(t, path)
				named, err := dir.NamedKeys()
				rig.OK(t, err)
				stored, err := dir.Load()
				rig.OK(t, err)
				pending, err := dir.Pending("key")
				rig.OK(t, err)

				isNew := same(stored, next)
				outcomes[isNew]++
				switch {
				case !isNew && !same(stored, old), !same(peeked, stored):
					t.Errorf("%s: the identity is neither the old nor the new", step)
				case isNew != (pending.Ref == nil):
					t.Errorf("%s: new identity: %t, pending key: %q", step, isNew, pending.Ref)
				case !slices.ContainsFunc(named, func(ref ports.KeyRef) bool { return string(ref) == "key of new" }):
					t.Errorf("%s: no file names the new key", step)
				case isNew && len(contents(t, path)) != 4:
					t.Errorf("%s: left %v", step, slices.Collect(maps.Keys(contents(t, path))))
				}
			}
			if outcomes[true] == 0 || outcomes[false] == 0 {
				t.Errorf("%s: failures did not fall on both sides of the commit: %v", manner, outcomes)
			}
		}
	}
}

// journalled returns a directory that was killed halfway through installing next.
func journalled(t *testing.T, old, next ports.HostIdentity) string {
	commit := func(dir *statedir.Dir) error { return dir.Commit(next) }
	dry := &faulty.Disk{}
	_, err := interrupt(t, old, dry, commit)
	rig.OK(t, err)
	at := slices.Index(dry.Steps(), "rename .new-ca.crt ca.crt") + 1
	path, _ := interrupt(t, old, &faulty.Disk{FailAt: at, Manner: faulty.Killed}, commit)
	return path
}

func TestRollingForwardCanBeCutOffToo(t *testing.T) {
	next := sample(t, "new")
	killed := journalled(t, sample(t, "old"), next)
	for at := 1; ; at++ {
		path := filepath.Join(t.TempDir(), "data")
		rig.OK(t, os.CopyFS(path, os.DirFS(killed)))
		dir, disk := open(t, path), &faulty.Disk{FailAt: at, Manner: faulty.Killed}
		dir.Intercept(disk.Wrap)
		stored, err := dir.Load()
		if !disk.Struck() {
			return
		}
		// The first step makes the journal durable, and before that it must not be used.
		if (err != nil) != (at == 1) || err == nil && (!same(stored, next) || stored.Unfinished == nil) {
			t.Errorf("step %d: got %v, unfinished: %v", at, err, stored.Unfinished)
		}
		dir.Close()
		if stored, err := open(t, path).Load(); err != nil || !same(stored, next) || len(contents(t, path)) != 4 {
			t.Errorf("step %d: the next start did not finish the commit: %v", at, err)
		}
	}
}

func TestStateIsNotSavedBeneathAJournal(t *testing.T) {
	next := sample(t, "new")
	dir := open(t, journalled(t, sample(t, "old"), next))
	if err := dir.SaveState(ports.HostState{}); err == nil {
		t.Error("state was saved that the next start would overwrite")
	}
}

func TestAFullDiskLeavesTheOldFilesAsTheyWere(t *testing.T) {
	old, disk := sample(t, "old"), &faulty.Disk{}
	disk.SetFull(true)
	path, err := interrupt(t, old, disk, func(dir *statedir.Dir) error { return dir.Commit(sample(t, "new")) })
	if !strings.Contains(fault.HintOf(err), "free some space") {
		t.Errorf("got %v, with the hint %q", err, fault.HintOf(err))
	}
	dir := open(t, path)
	dir.Intercept(disk.Wrap)
	if stored, err := dir.Load(); err != nil || !same(stored, old) {
		t.Errorf("the old identity does not load on a full disk: %v", err)
	}
}

// A power cut may drop whatever has not been synced, so the order of the steps is the guarantee.
func TestEachStepIsDurableBeforeTheNextReliesOnIt(t *testing.T) {
	disk := &faulty.Disk{}
	_, err := interrupt(t, sample(t, "old"), disk, func(dir *statedir.Dir) error { return dir.Commit(sample(t, "new")) })
	rig.OK(t, err)
	steps := disk.Steps()
	commitment := slices.Index(steps, "rename .new-.journal .journal")
	for i, step := range steps {
		switch words := strings.Fields(step); {
		case words[0] == "rename" && !slices.Contains(steps[:i], "sync "+words[1]):
			t.Errorf("%s comes before its content is synced", step)
		case words[0] == "write" && i > commitment:
			t.Errorf("%s needs space after the commitment", step)
		}
	}
	end := []string{"rename .new-agent.crt agent.crt", "sync .", "remove .journal", "sync ."}
	if commitment < 0 || steps[commitment+1] != "sync ." || !slices.Equal(steps[len(steps)-len(end):], end) {
		t.Errorf("the steps are %q", steps)
	}
}

func TestAnEraseCutOffAnywhereLeavesTheIdentityOrNone(t *testing.T) {
	old := sample(t, "old")
	for at := 1; ; at++ {
		disk := &faulty.Disk{FailAt: at, Manner: faulty.Killed}
		path, _ := interrupt(t, old, disk, (*statedir.Dir).Erase)
		if stored, err := open(t, path).Load(); err != nil || stored.Cert != nil && !same(stored, old) {
			t.Errorf("step %d: a broken identity is left: %v", at, err)
		}
		if !disk.Struck() {
			if left := contents(t, path); len(left) > 0 {
				t.Errorf("left %v", left)
			}
			return
		}
	}
}
