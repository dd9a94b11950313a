package packaging

import (
	"testing"

	p11 "github.com/miekg/pkcs11"

	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
)

func TestATokensRefusalRestartsNeitherProgramAndItsOutageBoth(t *testing.T) {
	t.Parallel()
	hub, token := programs.StartHub(t), softhsm.New(t)
	module := token.Faulty()
	enroll := append(hub.Invite().Flags(), "--key-store", string(module.Store))
	scout := managedScout(t, token.Env())
	module.Fail(softhsm.Generate, p11.CKR_CURVE_NOT_SUPPORTED)
	wantRestart(t, "scout", false, scout.Run(enroll...).Wait(), "P-384")
	end := module.Fail(softhsm.Generate, p11.CKR_DEVICE_REMOVED)
	wantRestart(t, "scout", true, scout.Run(enroll...).Wait(), "CKR_DEVICE_REMOVED")
	end()
	scout.Do(append([]string{"enroll"}, enroll...)...).OK()

	other := programs.NewHub(t)
	other.Env, _ = manager(t)
	other.Env = append(other.Env, token.Env())
	other.Init("--ca-key-store", string(module.Store))
	// Under other pins, Scout must rotate before it can start.
	repinned := []string{"--ca-fingerprint", hub.Invite().CA, "--policy-signer-fp", hub.Invite().CA}
	for reason, c := range map[string]struct {
		code     uint
		restarts bool
	}{"CKR_KEY_FUNCTION_NOT_PERMITTED": {p11.CKR_KEY_FUNCTION_NOT_PERMITTED, false}, "CKR_DEVICE_ERROR": {p11.CKR_DEVICE_ERROR, true}} {
		module.Fail(softhsm.Sign, c.code)
		wantRestart(t, "scout-hub", c.restarts, other.Start().Wait(), reason)
		wantRestart(t, "scout", c.restarts, scout.Run(repinned...).Wait(), reason)
	}
}
