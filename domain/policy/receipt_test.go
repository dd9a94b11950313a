package policy_test

import (
	"testing"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

func FuzzReceipt(f *testing.F) {
	key := forge.Key(f)
	genuine, other := rig.Must(policy.Receipt{Agent: "a1"}.Sign(key)), rig.Must(policy.Receipt{Agent: "a2"}.Sign(forge.Key(f)))
	f.Add(string(genuine))
	f.Add(string(other))
	f.Add("e30.e30.")
	f.Fuzz(func(t *testing.T, signed string) {
		receipt, signer, err := policy.SignedReceipt(signed).Verify()
		if err == nil && signer == pki.KeyFingerprint(key.Public()) && receipt.Agent != "a1" {
			t.Errorf("took %+v for the signer's", receipt)
		}
	})
}
