package hardware

import (
	"strings"
	"testing"

	p11 "github.com/miekg/pkcs11"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

func TestAHostEnrollsAndRotatesOnTPM2PKCS11(t *testing.T) {
	t.Parallel()
	hub, token, scout := programs.StartHub(t), swtpm.StartBlank(t).Token(), programs.NewScout(t)
	scout.Env = token.Env
	if said := scout.Enroll(hub.Invite(), in(token.Store)).OK().Stderr; strings.Contains(said, "ERROR") {
		t.Errorf("the module was asked for what it refuses:\n%s", said)
	}
	token.Flush()
	scout.Do("rotate").OK()
	token.Flush()

	// One process outlives its keys, so it must not fill the TPM.
	answers(hub, scout.Run())
	for range 5 {
		before := scout.Status().Serial
		scout.Do("rotate").OK()
		if now := scout.Status(); now.Serial == before || len(now.Warnings) > 0 {
			t.Fatalf("after a rotation: %+v", now)
		}
	}
	answers(hub, scout)
	scout.Stop().OK()
	token.Flush()
	if keys := token.PrivateKeys(); strings.Count(keys, "Private Key Object") != 1 || !strings.Contains(keys, "sensitive, always sensitive, never extractable") {
		t.Errorf("pkcs11-tool shows:\n%s", keys)
	}
}

func TestATokenThatCannotServeIsNamedAndCostsNoTokenOrKey(t *testing.T) {
	t.Parallel()
	invitation, token := programs.StartHub(t).Invite(), softhsm.New(t)
	module, scout := token.Faulty(), scoutWith(t, token)
	refuses := func(end func(), cause string) {
		t.Helper()
		scout.Enroll(invitation, in(module.Store)).Fails(fault.KeyStore, cause)
		end()
		wantPairs(t, token, 0)
	}
	refuses(module.Fail(softhsm.Generate, p11.CKR_CURVE_NOT_SUPPORTED), "cannot make ECDSA P-384 keys")
	refuses(module.Inject(softhsm.AlwaysAuthenticate), "a login for each signature")
	refuses(module.Inject(softhsm.Extractable), "not extractable")
	module.Inject(softhsm.ShortID)
	refuses(module.Inject(softhsm.FailAfterMaking), "refuses to make")

	scout.Enroll(invitation, in(module.Store)).OK()
	for range 3 {
		scout.Do("rotate").OK()
	}
	wantPairs(t, token, 1)
	scout.Do("reset", "--yes").OK()
	wantPairs(t, token, 0)
}
