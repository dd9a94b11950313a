package statedir

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"cyphers.example/scout/test/rig"
)

func TestALockThatIsNoScoutsClaimsNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "data")
	name, start := claimFor(path)
	parent := rig.Must(os.Open(name))
	rig.OK(t, unix.FcntlFlock(parent.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: start + 1, Len: 1}))
	if CheckDisplaced(path) == nil {
		t.Fatal("the caller's own user has no claim")
	}
	if held := locksHeldBy([]string{strconv.Itoa(os.Getuid() + 1)}, rig.Must(parent.Stat())); held != nil {
		t.Errorf("another user's lock counts: %v", held)
	}

	heir := exec.CommandContext(t.Context(), "sleep", "600")
	heir.ExtraFiles = []*os.File{parent}
	rig.OK(t, heir.Start())
	t.Cleanup(func() { _ = heir.Wait() })
	rig.OK(t, parent.Close())
	rig.OK(t, CheckDisplaced(path))

	dir := rig.Must(Open(path))
	defer dir.Close()
	rig.Must(dir.Verify())
	rig.OK(t, CheckDisplaced(path))
	rig.OK(t, os.Remove(path))
	if CheckDisplaced(path) == nil {
		t.Error("the lock hides a Scout's claim")
	}
}
