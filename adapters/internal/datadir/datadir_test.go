package datadir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
)

var layout = Layout{Program: "p", Marker: "done", Files: []string{"done", "key", "seed"}, Scratch: []string{"seed"}}

func TestUndoKeepsADirectoryThatGainedAKeyOrIsLocked(t *testing.T) {
	for name, use := range map[string]func(dir string){
		"a key": func(dir string) { rig.Check(os.WriteFile(filepath.Join(dir, "key"), nil, 0o600)) },
		"a lock": func(dir string) {
			lock := rig.Must(Lock(dir))
			t.Cleanup(func() { Unlock(lock) })
		},
	} {
		dir := t.TempDir()
		rig.Check(os.Chmod(dir, 0o755))
		undo := rig.Must(layout.Prepare(dir))
		rig.Check(os.WriteFile(filepath.Join(dir, "seed"), nil, 0o600))
		use(dir)
		undo()
		if _, err := os.Stat(filepath.Join(dir, "seed")); err != nil || rig.Must(os.Stat(dir)).Mode().Perm() != Mode {
			t.Errorf("with %s, the directory was reverted: %v", name, err)
		}
	}
}

func TestOnlyTheOwnersMarkerCounts(t *testing.T) {
	dir := t.TempDir()
	marker := filepath.Join(dir, "done")
	rig.Check(os.Chmod(dir, os.ModeSticky|0o777))
	rig.Check(os.WriteFile(marker, nil, 0o600))
	rig.Must(layout.Prepare(dir))
	// Only root can make a file of another user.
	if os.Chown(marker, 4711, 4711) == nil {
		if _, err := layout.Prepare(dir); err == nil {
			t.Error("another user's marker made the directory ours")
		}
	}
}

func TestTheHintForASharedDirectoryQuotesItsPath(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "my volume")
	rig.Check(os.Mkdir(dir, Mode))
	rig.Check(os.Chmod(dir, 0o777))
	if _, err := layout.Prepare(dir); !strings.Contains(fault.HintOf(err), "--data-dir '"+dir+"/p'") {
		t.Errorf("got %v, with the hint %q", err, fault.HintOf(err))
	}
}
