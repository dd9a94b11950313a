package hubdir_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"cyphers.example/scout/adapters/hubdir"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

func created(t *testing.T) *hubdir.Dir {
	dir := rig.Must(hubdir.Open(filepath.Join(t.TempDir(), "lib", "hub")))
	rig.Must(dir.Prepare())
	return dir
}

func names(dir *hubdir.Dir) (all []string) {
	for _, entry := range rig.Must(os.ReadDir(dir.Path())) {
		all = append(all, entry.Name())
	}
	return all
}

var (
	someKey    = rig.Must(pki.ParseFingerprint(strings.Repeat("ab", 32)))
	everything = ports.SetupFiles{
		Hosts: []string{"a.test", "b.test"}, Database: `postgres://u:p"w@db/x`, ClusterSecret: "shared", RootKey: []byte("root"),
	}
)

func TestReadingCreatesNothing(t *testing.T) {
	dir := rig.Must(hubdir.Open(filepath.Join(t.TempDir(), "hub")))
	if _, err := dir.ReadAccess(); !errors.Is(err, ports.ErrNotFound) {
		t.Errorf("access: %v", err)
	}
	if len(rig.Must(dir.Overlay())) > 0 || rig.Must(dir.IsSetUp()) {
		t.Error("a missing directory has an overlay or a marker")
	}
	if _, err := os.Stat(dir.Path()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the directory was made: %v", err)
	}
}

func TestEverythingIsPrivateAndTheOwnersEvenWhenRootWrites(t *testing.T) {
	dir, owner := created(t), os.Geteuid()
	rig.Check(os.Chmod(dir.Path(), 0o755))
	if owner == 0 {
		owner = 4321
		rig.Check(os.Chown(dir.Path(), owner, owner))
	}
	rig.Must(dir.Prepare())
	rig.Check(rig.Must(dir.Ring()).Save(someKey, ports.KeyRef("key")))
	rig.Check(dir.Begin(ports.Attempt{}, everything))
	rig.Check(dir.Finish())
	rig.Check(dir.WriteAccess(hubdir.Access{URL: "https://127.0.0.1:1", Pin: someKey, Password: rig.Must(dir.NodeSecret())}))
	seen := 0
	rig.Check(filepath.Walk(dir.Path(), func(path string, info fs.FileInfo, err error) error {
		want := map[bool]fs.FileMode{true: 0o700, false: 0o600}[info.IsDir()]
		if uid := int(info.Sys().(*syscall.Stat_t).Uid); info.Mode().Perm() != want || uid != owner {
			t.Errorf("%s: mode %o, owner %d", path, info.Mode().Perm(), uid)
		}
		seen++
		return err
	}))
	if seen != 10 {
		t.Errorf("saw %d entries: %q", seen, names(dir))
	}
}

func TestOneHolderOfTheLockAtATime(t *testing.T) {
	dir := created(t)
	unlock := rig.Must(dir.Lock())
	if _, err := rig.Must(hubdir.Open(dir.Path())).Lock(); fault.KindOf(err) != fault.LocalState {
		t.Fatalf("second lock: %v", err)
	}
	unlock()
	rig.Must(dir.Lock())()
	if left := names(dir); len(left) > 0 {
		t.Errorf("the lock left %q", left)
	}
}

func TestACopyIsAnotherNodeAndALinkIsTheSame(t *testing.T) {
	dir := created(t)
	id, secret := rig.Must(dir.NodeID()), rig.Must(dir.NodeSecret())
	rig.Check(os.CopyFS(dir.Path()+"-copy", os.DirFS(dir.Path())))
	rig.Check(os.Symlink(dir.Path(), dir.Path()+"-link"))
	copied, linked := rig.Must(hubdir.Open(dir.Path()+"-copy")), rig.Must(hubdir.Open(dir.Path()+"-link"))
	if rig.Must(copied.NodeID()) == id || rig.Must(copied.Ring()).Owner() == rig.Must(dir.Ring()).Owner() {
		t.Error("the copy is the same node")
	}
	if rig.Must(linked.NodeID()) != id || rig.Must(linked.NodeSecret()) != secret {
		t.Error("the same directory is another node")
	}
	if rig.Must(created(t).NodeSecret()) == secret {
		t.Error("two Hubs have one secret")
	}
}

func TestAnEmptiedNodeSecretIsRefused(t *testing.T) {
	dir := created(t)
	rig.Check(os.WriteFile(filepath.Join(dir.Path(), "node.secret"), []byte("\n"), 0o600))
	if secret, err := dir.NodeSecret(); fault.KindOf(err) != fault.LocalState {
		t.Errorf("got %q, %v", secret, err)
	}
}

func TestTheRingListsOnlyKeyFiles(t *testing.T) {
	dir := created(t)
	ring := rig.Must(dir.Ring())
	if _, err := ring.Load(someKey); !errors.Is(err, ports.ErrNotFound) || len(rig.Must(ring.Held())) > 0 {
		t.Fatalf("an empty ring: %v", err)
	}
	rig.Check(ring.Save(someKey, ports.KeyRef("key")))
	for _, stray := range []string{someKey.Hex(), someKey.Hex() + ".key~", "." + someKey.Hex() + ".key123", "README"} {
		rig.Check(os.WriteFile(filepath.Join(dir.Path(), "keys", stray), nil, 0o600))
	}
	if held := rig.Must(ring.Held()); !slices.Equal(held, []pki.Fingerprint{someKey}) || string(rig.Must(ring.Load(someKey))) != "key" {
		t.Errorf("held %v", held)
	}
}

func TestTheOverlayFollowsAMovedDirectory(t *testing.T) {
	dir := created(t)
	rig.Check(dir.Begin(ports.Attempt{}, everything))
	moved := rig.Must(hubdir.Open(dir.Path() + "-moved"))
	rig.Check(os.Rename(dir.Path(), moved.Path()))
	secretFile := filepath.Join(moved.Path(), "cluster.secret")
	want := map[string][]string{"host": everything.Hosts, "database": {everything.Database}, "cluster-secret-file": {secretFile}}
	if got := rig.Must(moved.Overlay()); !reflect.DeepEqual(got, want) || string(rig.Must(os.ReadFile(secretFile))) != "shared\n" {
		t.Errorf("got %q", got)
	}
}

func TestABadOverlayIsNamedAndNeverQuoted(t *testing.T) {
	dir := created(t)
	for _, content := range []string{"database = postgres://u:hunter2@db", `databse = "postgres://u:hunter2@db"`} {
		rig.Check(os.WriteFile(dir.OverlayPath(), []byte(content), 0o600))
		if _, err := dir.Overlay(); err == nil || !strings.Contains(err.Error(), "setup.toml") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", content, err)
		}
	}
}

func TestANewAttemptLeavesNothingOfTheUnfinishedOne(t *testing.T) {
	dir := created(t)
	rig.Check(dir.Begin(ports.Attempt{Admin: "first"}, everything))
	rig.Check(dir.Begin(ports.Attempt{}, ports.SetupFiles{}))
	if rig.Must(dir.Attempt()).Admin != "" || len(rig.Must(dir.Overlay())) > 0 || !slices.Equal(names(dir), []string{".setup.pending", "setup.toml"}) {
		t.Errorf("left %q", names(dir))
	}
}

func TestARootKeyThatNoAttemptWroteIsNeverTouched(t *testing.T) {
	dir := created(t)
	rig.Check(os.WriteFile(dir.RootKeyPath(), []byte("precious"), 0o600))
	if err := dir.Begin(ports.Attempt{}, everything); fault.KindOf(err) != fault.LocalState {
		t.Errorf("begin: %v", err)
	}
	rig.Check(dir.Begin(ports.Attempt{}, ports.SetupFiles{}))
	rig.Check(dir.Abandon())
	if string(rig.Must(os.ReadFile(dir.RootKeyPath()))) != "precious" {
		t.Error("it was overwritten")
	}
}

func TestOnlyAnEmptyDirectoryIsClaimed(t *testing.T) {
	dir := created(t)
	rig.Check(os.Mkdir(filepath.Join(dir.Path(), "lost+found"), 0o700))
	undo := rig.Must(dir.Claim())
	rig.Check(rig.Must(dir.Ring()).Save(someKey, ports.KeyRef("key")))
	if _, err := dir.Claim(); fault.KindOf(err) != fault.LocalState {
		t.Errorf("claim: %v", err)
	}
	if rig.Check(undo()); !slices.Equal(names(dir), []string{"lost+found"}) {
		t.Errorf("left %q", names(dir))
	}
}
