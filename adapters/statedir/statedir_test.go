package statedir

import (
	"crypto/x509"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

func open(t *testing.T, path string) *Dir {
	t.Helper()
	dir, err := Open(path)
	rig.OK(t, err)
	t.Cleanup(dir.Close)
	return dir
}

func sample(t testing.TB, name string) ports.HostIdentity {
	ca := forge.Root(t, name)
	return ports.HostIdentity{
		Key: ports.KeyRef("key of " + name), Chain: pki.Chain{ca.Cert},
		Cert: ca.Leaf(t, "spiffe://scout.internal/agent/default/"+name, x509.ExtKeyUsageClientAuth).Cert,
		State: ports.HostState{
			AgentID: identity.AgentID(name), ReEnrollmentToken: "token", Labels: identity.Labels{"ort": "東京"},
			Pins: policy.Pins{CA: pki.CertificateFingerprint(ca.Cert)},
		},
	}
}

func same(a, b ports.HostIdentity) bool {
	if a.Cert == nil || b.Cert == nil {
		return a.Cert == b.Cert
	}
	return reflect.DeepEqual(encode(a), encode(b))
}

func enrolled(t *testing.T) (*Dir, string) {
	path := filepath.Join(t.TempDir(), "data")
	dir := open(t, path)
	rig.OK(t, dir.Commit(sample(t, "old")))
	return dir, path
}

func contents(t *testing.T, path string) map[string]string {
	entries, err := os.ReadDir(path)
	rig.OK(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(path, entry.Name()))
		rig.OK(t, err)
		files[entry.Name()] = string(content)
	}
	return files
}

func TestAtRestThereAreFourFilesWithTheirModes(t *testing.T) {
	path := t.TempDir()
	rig.OK(t, os.Chmod(path, 0o755))
	defer syscall.Umask(syscall.Umask(0o077))
	dir := open(t, path)
	rig.OK(t, dir.SavePending("key", ports.PendingKey{Ref: []byte("pending")}))
	rig.OK(t, dir.Commit(sample(t, "a")))

	modes := map[string]fs.FileMode{".": 0}
	for name := range contents(t, path) {
		modes[name] = 0
	}
	for name := range modes {
		info, err := os.Stat(filepath.Join(path, name))
		rig.OK(t, err)
		modes[name] = info.Mode().Perm()
	}
	want := map[string]fs.FileMode{".": 0o700, "agent.key": 0o600, "agent.crt": 0o644, "ca.crt": 0o644, "state.json": 0o600}
	if !maps.Equal(modes, want) {
		t.Errorf("got %v, want %v", modes, want)
	}
}

func TestOneHolderAtATime(t *testing.T) {
	dir, path := enrolled(t)
	if _, err := Open(path); !errors.Is(err, ErrLocked) || fault.KindOf(err) != fault.LocalState {
		t.Fatalf("a second Open gave %v", err)
	}
	if stored, err := Peek(path); err != nil || stored.State.AgentID != "old" {
		t.Errorf("Peek beside the holder gave %q, %v", stored.State.AgentID, err)
	}
	inChild, err := syscall.Dup(int(dir.lock.Fd())) // as between a fork and its exec
	rig.OK(t, err)
	defer syscall.Close(inChild)
	dir.Close()
	open(t, path)
}

func TestADirectorySharedByAllIsLeftAlone(t *testing.T) {
	path := t.TempDir()
	rig.OK(t, os.Chmod(path, fs.ModeSticky|0o777))
	_, err := Open(path)
	info, _ := os.Stat(path)
	if fault.KindOf(err) != fault.LocalState || info.Mode().Perm() != 0o777 {
		t.Errorf("got %v, and the mode %v", err, info.Mode())
	}
}

func TestFilesBelongToTheDirectorysOwner(t *testing.T) {
	path, owner := t.TempDir(), os.Geteuid()
	if owner == 0 {
		owner = 4711
		rig.OK(t, os.Chown(path, owner, owner))
	}
	dir := open(t, path)
	rig.OK(t, dir.Commit(sample(t, "a")))
	rig.OK(t, dir.SavePending("key", ports.PendingKey{Ref: []byte("pending")}))
	_, err := dir.Owner()
	rig.OK(t, err)
	for name := range contents(t, path) {
		info, err := os.Stat(filepath.Join(path, name))
		rig.OK(t, err)
		if uid := info.Sys().(*syscall.Stat_t).Uid; int(uid) != owner {
			t.Errorf("%s belongs to %d, want %d", name, uid, owner)
		}
	}
}

func TestALinkOutOfTheDirectoryIsNotWrittenThrough(t *testing.T) {
	dir, path := enrolled(t)
	outside := filepath.Join(t.TempDir(), "precious")
	rig.OK(t, os.WriteFile(outside, []byte("precious"), 0o600))
	rig.OK(t, os.Symlink(outside, filepath.Join(path, stagedPrefix+stateFile)))
	rig.OK(t, dir.SaveState(ports.HostState{}))
	if content, _ := os.ReadFile(outside); string(content) != "precious" {
		t.Errorf("the outside file now holds %q", content)
	}
}

func TestADirectoryThatIsSwappedOnceOpenIsLeftAlone(t *testing.T) {
	dir, path := enrolled(t)
	rig.OK(t, os.Rename(path, filepath.Join(t.TempDir(), "moved")))
	rig.OK(t, os.Mkdir(path, 0o700))
	decoy := filepath.Join(path, stagedPrefix+stateFile)
	rig.OK(t, os.WriteFile(decoy, nil, 0o600))
	if os.Geteuid() == 0 {
		rig.OK(t, os.Chown(path, 4711, 4711))
	}
	if err := dir.SaveState(ports.HostState{}); fault.KindOf(err) != fault.LocalState {
		t.Errorf("state that the next start would not find was taken as saved: %v", err)
	}
	rig.OK(t, dir.files.Write(stagedPrefix+stateFile, nil, private)) // as if the swap came after the check
	info, err := os.Stat(decoy)
	rig.OK(t, err)
	if uid := info.Sys().(*syscall.Stat_t).Uid; int(uid) != os.Geteuid() {
		t.Errorf("a file elsewhere was given to %d", uid)
	}
}

func TestDamageIsNamedAndNothingIsOverwritten(t *testing.T) {
	spoiled := strings.Replace(string(encodeJournal(encode(sample(t, "new")))), `"agent.key":"a2V5`, `"agent.key":"a2V6`, 1)
	for name, c := range map[string]struct{ file, content, hint string }{
		"empty state":         {stateFile, "", "--replace"},
		"null state":          {stateFile, "null", "--replace"},
		"cut state":           {stateFile, `{"format": 1, "agent_`, "--replace"},
		"bad pin":             {stateFile, `{"ca_fingerprint": "sha256:12"}`, "--replace"},
		"newer state":         {stateFile, `{"format": 2, "labels": []}`, "upgrade"},
		"missing state":       {stateFile, "gone", "--replace"},
		"empty certificate":   {certFile, "", "--replace"},
		"cut chain":           {chainFile, "-----BEGIN CERTIFICATE-----\nMIIB", "--replace"},
		"missing chain":       {chainFile, "gone", "--replace"},
		"empty journal":       {journalFile, "", "--replace"},
		"bit flip in journal": {journalFile, spoiled, "--replace"},
		"newer journal":       {journalFile, `{"format": 2}`, "upgrade"},
	} {
		t.Run(name, func(t *testing.T) {
			dir, path := enrolled(t)
			if c.content == "gone" {
				rig.OK(t, os.Remove(filepath.Join(path, c.file)))
			} else {
				rig.OK(t, os.WriteFile(filepath.Join(path, c.file), []byte(c.content), 0o600))
			}
			before := contents(t, path)
			_, peeked := Peek(path)
			_, loaded := dir.Load()
			for _, err := range []error{peeked, loaded} {
				if fault.KindOf(err) != fault.LocalState || !strings.Contains(err.Error(), c.file) || !strings.Contains(fault.HintOf(err), c.hint) {
					t.Errorf("got %v, with the hint %q", err, fault.HintOf(err))
				}
			}
			if !maps.Equal(before, contents(t, path)) {
				t.Error("the directory changed")
			}
			next := sample(t, "next")
			rig.OK(t, dir.Commit(next))
			if stored, err := dir.Load(); err != nil || !same(stored, next) {
				t.Errorf("a commit over the damage did not take: %v", err)
			}
		})
	}
}

func TestLegacyStateSavedByAnEditorLoads(t *testing.T) {
	dir, path := enrolled(t)
	legacy := "\ufeff{\r\n\"agent_id\": \"a1\", \"re_enrollment_token\": \"t\", \"hub_url\": \"https://hub\", \"extra\": 1\r\n}\r\n"
	rig.OK(t, os.WriteFile(filepath.Join(path, stateFile), []byte(legacy), 0o600))
	stored, err := dir.Load()
	want := ports.HostState{AgentID: "a1", ReEnrollmentToken: "t", HubURL: "https://hub"}
	if err != nil || !reflect.DeepEqual(stored.State, want) {
		t.Errorf("got %+v, %v", stored.State, err)
	}
}

func TestACopyHasAnotherKeyOwner(t *testing.T) {
	dir, path := enrolled(t)
	original, err := dir.Owner()
	rig.OK(t, err)
	dir.Close()
	clone, link := filepath.Join(t.TempDir(), "clone"), filepath.Join(t.TempDir(), "link")
	rig.OK(t, os.CopyFS(clone, os.DirFS(path)))
	rig.OK(t, os.Symlink(path, link))
	if owner, err := open(t, clone).Owner(); err != nil || owner == original {
		t.Errorf("the copy's owner is %q, the original's %q: %v", owner, original, err)
	}
	if owner, err := open(t, link).Owner(); err != nil || owner != original {
		t.Errorf("through a link the owner is %q, want %q: %v", owner, original, err)
	}
}

func FuzzState(f *testing.F) {
	f.Add(encodeState(sample(f, "a").State))
	f.Add([]byte(`{"format": 2}`))
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Fuzz(func(t *testing.T, content []byte) {
		state, err := decodeState(content)
		if err != nil {
			return
		}
		again, err := decodeState(encodeState(state))
		if err != nil || string(encodeState(again)) != string(encodeState(state)) {
			t.Errorf("%+v came back as %+v, %v", state, again, err)
		}
	})
}

func FuzzJournal(f *testing.F) {
	f.Add(encodeJournal(encode(sample(f, "a"))))
	f.Add(encodeJournal(fileSet{}))
	f.Add([]byte(`{"format": 1, "files": {"agent.key": "AA=="}}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		set, err := decodeJournal(content)
		if err != nil {
			return
		}
		if again, err := decodeJournal(encodeJournal(set)); err != nil || !reflect.DeepEqual(again, set) {
			t.Errorf("%+v came back as %+v, %v", set, again, err)
		}
	})
}
