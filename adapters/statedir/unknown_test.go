package statedir

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/test/rig"
)

func TestStateKeepsALaterReleasesFieldsForTheSameAgent(t *testing.T) {
	dir, path := enrolled(t)
	file := filepath.Join(path, stateFile)
	stored := func() string { return string(rig.Must(os.ReadFile(file))) }
	rig.OK(t, os.WriteFile(file, []byte(strings.Replace(stored(), "{", `{"later": "kept", "brokers": ["removed"],`, 1)), private))

	next := sample(t, "old")
	next.State.Labels = identity.Labels{"new": "label"}
	for name, write := range map[string]func() error{
		"SaveState": func() error { return dir.SaveState(next.State) },
		"Commit":    func() error { return dir.Commit(next) },
	} {
		rig.OK(t, write())
		if !strings.Contains(stored(), `"later": "kept"`) || !reflect.DeepEqual(rig.Must(dir.Load()).State, next.State) {
			t.Errorf("after %s: %s", name, stored())
		}
	}
	if rig.OK(t, dir.Commit(sample(t, "another"))); strings.Contains(stored(), "later") {
		t.Errorf("another agent got the field: %s", stored())
	}
}
