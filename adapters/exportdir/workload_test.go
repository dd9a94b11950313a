package exportdir

import (
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
)

func TestAWorkloadsFilesReplaceNeitherTheHostsExportNorAnothersFile(t *testing.T) {
	id, files := newIdentity(t, "host")
	export := Dir{Path: t.TempDir(), DataDir: t.TempDir()}
	rig.OK(t, export.Write(id))
	foreign := filepath.Join(t.TempDir(), combinedFile)
	rig.OK(t, os.WriteFile(foreign, []byte("theirs"), 0o600))
	for _, path := range []string{export.Path, filepath.Dir(foreign)} {
		dir := WorkloadDir{Path: path}
		for _, err := range []error{dir.Write(WorkloadFiles{Key: []byte("key")}), dir.Erase()} {
			if fault.KindOf(err) != fault.Usage {
				t.Errorf("%s: got %v", path, err)
			}
		}
	}
	if seen(export) != files || string(rig.Must(os.ReadFile(foreign))) != "theirs" {
		t.Error("a file was changed")
	}
}

func TestTwoWritersOfAWorkloadsFilesTakeTurns(t *testing.T) {
	dir := WorkloadDir{Path: t.TempDir()}
	var writers sync.WaitGroup
	for writer := range 2 {
		writers.Go(func() {
			for i := range 10 {
				if err := dir.Write(WorkloadFiles{Key: []byte(strconv.Itoa(writer*10 + i))}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	if key, err := os.ReadFile(filepath.Join(dir.Path, keyFile)); string(key) != "9" && string(key) != "19" {
		t.Errorf("the key is %q: %v", key, err)
	}
}
