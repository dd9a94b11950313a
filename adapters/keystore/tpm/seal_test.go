package tpm_test

import (
	"bytes"
	"strings"
	"testing"

	"cyphers.example/scout/adapters/keystore/tpm"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/swtpm"
)

func TestASealedSecretIsBoundToTheStoresPCRs(t *testing.T) {
	chip, secret := swtpm.StartBlank(t), []byte(strings.Repeat("secret", 5))
	sealed := rig.Must(tpm.Store{}.Seal(t.Context(), chip.Store("pcrs=7"), "", secret))
	chip.Restart()
	if got := rig.Must(tpm.Store{}.Unseal(t.Context(), sealed)); !bytes.Equal(got, secret) {
		t.Fatalf("got %q", got)
	}
	chip.Tool("tpm2_pcrextend", "7:sha256="+strings.Repeat("0", 64))
	if _, err := (tpm.Store{}).Unseal(t.Context(), sealed); err == nil || !strings.Contains(err.Error(), "PCR 7 changed") {
		t.Errorf("after another boot: %v", err)
	}
}
