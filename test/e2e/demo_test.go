package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestTheDemoShowsMutualTLSUntilARevocationAndLeavesNothing(t *testing.T) {
	t.Parallel()
	temp := rig.ShortTempDir(t)
	output := programs.Command{
		Args: []string{filepath.Join(programs.Root(t), "test/demo.sh"), programs.Dir(t)},
		Env:  []string{"TMPDIR=" + temp, "SCOUT_KEY_STORE=tpm:?device=" + temp + "/absent"},
	}.Run(t).OK().Stdout

	rest, found := output, false
	for _, scene := range []string{
		"Enrolled as", "Enrolled as", "active", `"pong"`, "has a new key and certificate", `"pong"`,
		"/workload/api says: hello, spiffe://scout.internal/workload/shop", "revoked", "running, not connected",
		"bad certificate", "refused: the certificate of spiffe://scout.internal/workload/shop is revoked",
	} {
		if _, rest, found = strings.Cut(rest, scene); !found {
			t.Fatalf("%q is missing or out of order:\n%s", scene, output)
		}
	}
	if left, err := os.ReadDir(temp); err != nil || len(left) > 0 {
		t.Errorf("it left %v: %v", left, err)
	}
}
