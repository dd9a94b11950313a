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
