//go:build compat

package compat

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

func TestAScoutsDirectoryOpensWhole(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		for _, kind := range []string{"file", "tpm", "tpm-sealed", "pkcs11"} {
			t.Run(kind, func(t *testing.T) {
				t.Parallel()
				devices := devices{swtpm.StartBlank(t), softhsm.New(t)}
				hub, scout := release.newHub(t).Init().Serve(), release.newScout(t, devices.token.Env())
				scout.Enroll(hub.Invite(), "--key-store", devices.stores()[kind], "--name", "web-01", "--segment", "web", "--location", "Zürich", "--label", "rack=4").OK()
				hub.Do("signer", "prepare").OK()
				backUp(t, hub)
				hub.Do("signer", "switch").OK() // so that state.json holds a succession
				scout.Do("rotate").OK()
				status := programs.JSON[document](scout.Do("status", "--json"))
				stored, state := files(t, scout.Dir), decode(t, read(t, scout.File("state.json")))
				objects := len(devices.token.Objects())

				scout.Bin = today(t).bin
				// Each process draws its own moment to rotate.
				leniency{changing: []string{"rotate_after"}}.wantWhole(t, "status", status, programs.JSON[document](scout.Do("status", "--json")))
				leniency{}.wantWhole(t, "files", stored, files(t, scout.Dir))
				if got := scout.Status().KeyStore; got != kind {
					t.Errorf("the key store is %s", got)
				}

				command(hub, connect(hub, scout), "doctor")
				rotates(t, hub, scout)
				leniency{changing: []string{"re_enrollment_token", "acceptance_policy"}}.wantWhole(t, "state", state, decode(t, read(t, scout.File("state.json"))))
				scout.Stop().OK()
				if left := len(devices.token.Objects()); left != objects {
					t.Errorf("the token had %d objects, and has %d after a rotation", objects, left)
				}
			})
		}
	})
}

// files has the mode and the checksum of each file in a folder.
func files(t *testing.T, dir string) map[string]document {
	t.Helper()
	entries, err := os.ReadDir(dir)
	rig.OK(t, err)
	found := map[string]document{}
	for _, entry := range entries {
		info, err := entry.Info()
		rig.OK(t, err)
		if info.Mode().IsRegular() {
			found[entry.Name()] = fmt.Sprintf("%s %x", info.Mode(), sha256.Sum256([]byte(read(t, filepath.Join(dir, entry.Name())))))
		}
	}
	if len(found) == 0 {
		t.Fatalf("%s has no files", dir)
	}
	return found
}
