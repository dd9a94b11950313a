package exportdir

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/hosttrust"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

// newTrust also returns what a reader of both files should see.
func newTrust(t *testing.T) (hosttrust.Trust, string) {
	ca, signer := forge.Root(t, "ca"), forge.Key(t)
	issuer := pki.Issuer{Chain: pki.Chain{ca.Cert}, Key: ca.Key}
	twin, crl := rig.Must(issuer.Twin()), rig.Must(issuer.SignCRL(nil, 1, time.Now())).DER
	return rig.Must(hosttrust.Offer{
		Bundle: rig.Must(workload.Bundle{Anchors: [][]byte{twin.Raw}}.SignAs(workload.HostBundle, signer)),
		Signer: string(rig.Must(pki.EncodePublicKey(signer.Public()))), CRLs: [][]byte{crl},
	}.Verify()), string(pki.EncodeCertificates(twin)) + string(pki.EncodeCRL(crl))
}

func seenTrust(dir Dir) string {
	bundle, _ := os.ReadFile(filepath.Join(dir.Path, anchorsFile))
	crls, _ := os.ReadFile(filepath.Join(dir.Path, revokedFile))
	return string(bundle) + string(crls)
}

func TestAStopAtAnyStepLeavesABundleWithItsCRLsAndTheIdentityAsItIs(t *testing.T) {
	id, files := newIdentity(t, "key")
	old, oldFiles := newTrust(t)
	next, nextFiles := newTrust(t)
	for stopAt, finished := 1, false; !finished; stopAt++ {
		dir := Dir{Path: t.TempDir(), DataDir: t.TempDir()}
		rig.OK(t, errors.Join(dir.Install(t.Context(), id), dir.InstallTrust(t.Context(), old)))
		dying, steps := dir, 0
		dying.step = func() error {
			if steps++; steps >= stopAt {
				return errors.New("stopped")
			}
			return nil
		}
		finished = dying.InstallTrust(t.Context(), next) == nil
		if now := seenTrust(dir); now != oldFiles && now != nextFiles || seen(dir) != files {
			t.Fatalf("stopping at step %d left a mixed set", stopAt)
		}
		rig.OK(t, errors.Join(dir.InstallTrust(t.Context(), next), dir.Verify(id), dir.Install(t.Context(), id)))
		if seenTrust(dir) != nextFiles {
			t.Fatalf("after a stop at step %d, the next try did not finish", stopAt)
		}
		if rig.OK(t, dir.Erase()); len(rig.Must(os.ReadDir(dir.Path))) > 0 {
			t.Fatalf("after a stop at step %d, Erase left something", stopAt)
		}
	}
}

func TestTheBundleRunsTheReloadCommandOnlyIfAskedAndOnlyForAChange(t *testing.T) {
	first, _ := newTrust(t)
	second, _ := newTrust(t)
	for asked, want := range map[bool]string{false: "", true: "\n\n"} {
		log := filepath.Join(t.TempDir(), "runs")
		dir := Dir{Path: t.TempDir(), DataDir: t.TempDir(), ReloadOnBundle: asked, Reload: Command{[]string{"sh", "-c", `echo >>"$0"`, log}, span.Span(time.Minute)}}
		for _, trust := range []hosttrust.Trust{first, first, second, second} {
			rig.OK(t, dir.InstallTrust(t.Context(), trust))
		}
		if runs, _ := os.ReadFile(log); string(runs) != want {
			t.Errorf("with reload_on_bundle %t, it ran %d times", asked, len(runs))
		}
	}
}

func TestAForeignFileIsLeftAloneAndTheOtherIsKeptCurrent(t *testing.T) {
	trust, _ := newTrust(t)
	bundle, crls := trust.PEM()
	for name, want := range map[string]string{anchorsFile: "mine" + string(crls), revokedFile: string(bundle) + "mine"} {
		dir := Dir{Path: t.TempDir(), DataDir: t.TempDir()}
		rig.OK(t, os.WriteFile(filepath.Join(dir.Path, name), []byte("mine"), 0o600))
		if err := dir.InstallTrust(t.Context(), trust); err == nil || !strings.Contains(err.Error(), name) || seenTrust(dir) != want {
			t.Errorf("with a foreign %s: %v", name, err)
		}
		if rig.OK(t, errors.Join(dir.Check(), dir.Erase())); seenTrust(dir) != "mine" {
			t.Errorf("Erase did not leave just the foreign %s", name)
		}
	}
}
