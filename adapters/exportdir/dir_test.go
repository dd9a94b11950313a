package exportdir

import (
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig/forge"
)

// newIdentity also returns what a reader of all three files should see.
func newIdentity(t *testing.T, key string) (ports.HostIdentity, string) {
	ca := forge.Root(t, key)
	leaf := ca.Leaf(t, "spiffe://test/agent/default/a", x509.ExtKeyUsageClientAuth)
	return ports.HostIdentity{Key: ports.KeyRef(key), Cert: leaf.Cert, Chain: pki.Chain{ca.Cert}}, key + string(pki.EncodeCertificates(leaf.Cert, ca.Cert))
}

func seen(dir Dir) (all string) {
	for _, name := range []string{keyFile, certFile, chainFile} {
		content, _ := os.ReadFile(filepath.Join(dir.Path, name))
		all += string(content)
	}
	return all
}

func TestAStopAtAnyStepLeavesOneWholeSetAndTheNextTryFinishes(t *testing.T) {
	old, oldFiles := newIdentity(t, "old")
	next, nextFiles := newIdentity(t, "next")
	stopped := errors.New("stopped")
	for _, before := range []string{"", oldFiles} {
		for stopAt, finished := 1, false; !finished; stopAt++ {
			dir := Dir{Path: filepath.Join(t.TempDir(), "export"), DataDir: t.TempDir()}
			if before != "" {
				if err := dir.Install(t.Context(), old); err != nil {
					t.Fatal(err)
				}
			}
			dying, steps := dir, 0
			dying.step = func() error {
				if steps++; steps >= stopAt {
					return stopped
				}
				return nil
			}
			err := dying.Install(t.Context(), next)
			if finished = steps < stopAt; finished != (err == nil) || finished && steps < 10 {
				t.Fatalf("stopping at step %d of %d: %v", stopAt, steps, err)
			}
			if now := seen(dir); now != before && now != nextFiles {
				t.Errorf("stopping at step %d left a mixed set:\n%s", stopAt, now)
			}

			err = errors.Join(dir.Install(t.Context(), next), dir.Verify(next))
			if entries, _ := os.ReadDir(dir.Path); err != nil || seen(dir) != nextFiles || len(entries) != len(linkNames)+1 {
				t.Errorf("after a stop at step %d: %v, %v", stopAt, err, entries)
			}
		}
	}
}

func TestTheServicesUserCannotSteerRootWithALink(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can make another user's directory")
	}
	id, files := newIdentity(t, "key")
	data, services, roots := t.TempDir(), t.TempDir(), t.TempDir()
	if err := errors.Join(os.Chown(data, 4711, 4711), os.Chown(services, 4711, 4711), os.Symlink(roots, filepath.Join(services, "link"))); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"link", "link/export"} {
		err := Dir{Path: filepath.Join(services, path), DataDir: data}.Install(t.Context(), id)
		if entries, _ := os.ReadDir(roots); err == nil || len(entries) > 0 {
			t.Fatalf("%s: got %v, and root's directory holds %v", path, err, entries)
		}
	}

	dir := Dir{Path: filepath.Join(services, "new", "export"), DataDir: data}
	if err := dir.Install(t.Context(), id); err != nil || seen(dir) != files {
		t.Fatalf("without a link: %v", err)
	}
	if info, _ := os.Stat(dir.Path); statOf(info).Uid != 4711 || info.Mode().Perm() != dirMode {
		t.Errorf("the directory has mode %v, and belongs to %d", info.Mode(), statOf(info).Uid)
	}
}
