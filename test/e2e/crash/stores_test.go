// Package crash_test breaks enrollment and rotation at each step in turn, against a real Hub
// and on each key store, and sees that the host comes through on the token it had.
package crash_test

import (
	"testing"

	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

// store is a key store that one test has to itself.
type store struct {
	name ports.KeyStore
	// manners are how its host's disk fails. Devices are slow, so each gets those that can matter
	// to it: a kill, and on a token a commit that only seems to fail, whose key must not be deleted.
	manners []faulty.Manner
	// leftovers counts what the device holds beyond one identity's key.
	leftovers func() int
}

// onEachStore runs a test on each key store. SoftHSM is found through the environment, so
// the caller cannot be parallel.
func onEachStore(t *testing.T, test func(*testing.T, store)) {
	t.Run("file", func(t *testing.T) {
		t.Parallel()
		test(t, store{"file", faulty.Manners(), func() int { return 0 }})
	})
	for name, options := range map[string][]string{"tpm": nil, "sealed": {"mode=sealed"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tpm := swtpm.StartBlank(t)
			test(t, store{tpm.Store(options...), []faulty.Manner{faulty.Killed}, tpm.Handles})
		})
	}
	t.Run("pkcs11", func(t *testing.T) {
		token := softhsm.InProcess(t)
		const keyPair = 2
		test(t, store{token.Store(), []faulty.Manner{faulty.Lied, faulty.Killed}, func() int { return len(token.Objects()) - keyPair }})
	})
}

func must(t *testing.T, what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}
