package tpm_test

import (
	"bytes"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/adapters/keystore/tpm"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/swtpm"
)

func TestAKeyFileIsUselessOnAnotherOrAClearedTPM(t *testing.T) {
	inBothModes(t, func(t *testing.T, chip *swtpm.TPM, mode string) {
		ref := create(t, chip.Store(mode)).Ref()
		copied := bytes.Replace(ref, []byte(chip.Socket), []byte(swtpm.StartBlank(t).Socket), 1)
		refused(t, open(t, copied), "cannot load the key", "--recover")
		chip.Clear()
		refused(t, open(t, ref), "cannot load the key", "--recover")
	})
}

func TestAChangedPCRLocksTheKeyUntilItIsBack(t *testing.T) {
	inBothModes(t, func(t *testing.T, chip *swtpm.TPM, mode string) {
		ref := create(t, chip.Store(mode, "pcrs=0,7")).Ref()
		chip.ExtendPCR(8)
		rig.OK(t, open(t, ref))
		chip.ExtendPCR(7)
		refused(t, open(t, ref), "PCR 0,7 changed", "earlier firmware")
		if left := chip.Handles(); left != 0 {
			t.Errorf("the failure left %d handles", left)
		}
		chip.Restart()
		rig.OK(t, open(t, ref))
	})
}

func TestAnotherPCRChangingMidSignatureIsHarmless(t *testing.T) {
	var signs atomic.Int32
	create(t, swtpm.StartBlank(t).Tapped(func(code tpm2.TPMCC, _ []byte, forward func() []byte) []byte {
		if code == tpm2.TPMCCSign && signs.Add(1) < 3 {
			return swtpm.Refusal(tpm2.TPMRCPCRChanged)
		}
		return forward()
	}, "pcrs=7"))
}

func TestAKeyIsNotBoundToPCRsThatTheTPMLacks(t *testing.T) {
	chip := swtpm.StartBlank(t)
	chip.Tool("tpm2_pcrallocate", "sha1:all+sha256:none")
	chip.Restart()
	refused(t, tryCreate(t, chip.Store("pcrs=7")), "no SHA-256 value", "bank")
}

func TestAChipWithoutP384OffersSealing(t *testing.T) {
	store := swtpm.StartBlank(t).WithoutP384()
	refused(t, tryCreate(t, store), "cannot make P-384", string(store)+"&mode=sealed")
	rig.OK(t, sign(create(t, store+"&mode=sealed")))
	if info, err := tpm.Inspect(t.Context(), store); err != nil || !slices.Equal(info.Modes, []tpm.Mode{tpm.Sealed}) {
		t.Errorf("got %+v, %v", info, err)
	}
}

func TestAnOwnerPasswordNeedsThePersistentParent(t *testing.T) {
	inBothModes(t, func(t *testing.T, chip *swtpm.TPM, mode string) {
		earlier := create(t, chip.Store(mode)).Ref()
		chip.SetOwnerPassword()
		refused(t, tryCreate(t, chip.Store(mode)), "owner password", "tpm2_evictcontrol")
		refused(t, open(t, earlier), "owner password", "tpm2_evictcontrol")
		if info, err := tpm.Inspect(t.Context(), chip.Store()); err != nil || len(info.Modes) != 0 || !strings.Contains(info.Warnings[0], "owner password") {
			t.Errorf("got %+v, %v", info, err)
		}
		chip.PersistParent()
		rig.OK(t, open(t, earlier))
		later := create(t, chip.Store(mode))
		loadWithTools(t, chip, later)
		chip.Clear()
		refused(t, open(t, later.Ref()), "cannot load the key", "--recover")
	})
}

func TestAKeySignsWhilePowerLossesHaveLockedTheTPM(t *testing.T) {
	inBothModes(t, func(t *testing.T, chip *swtpm.TPM, mode string) {
		ref := create(t, chip.Store(mode)).Ref()
		for losses := 0; !strings.Contains(strings.Join(strings.Fields(chip.Tool("tpm2_getcap", "properties-variable")), ""), "inLockout:1"); losses++ {
			if losses == 10 {
				t.Fatal("the TPM never locked")
			}
			// A loss counts only after some other program has used a key that lockout guards.
			chip.Tool("tpm2_createprimary", "-G", "ecc256", "-c", "guarded.ctx")
			chip.Tool("tpm2_create", "-C", "guarded.ctx", "-G", "ecc256")
			chip.Kill()
			chip.Restart()
		}
		rig.OK(t, open(t, ref))
		rig.OK(t, sign(create(t, chip.Store(mode))))
	})
}

func TestAnAbsentTPMIsNamedAndUsedAgainWhenItReturns(t *testing.T) {
	chip := swtpm.StartBlank(t)
	key := create(t, chip.Store())
	chip.Kill()
	refused(t, sign(key), "cannot reach the TPM at "+chip.Socket, "device=")
	refused(t, tryCreate(t, chip.Store()), "cannot reach", "device=")
	chip.Restart()
	rig.OK(t, sign(key))
}

// A service manager does not start a program again after a key store's error, unless it has this code.
func TestATPMThatHangsUpCountsAsUnavailable(t *testing.T) {
	err := tryCreate(t, swtpm.StartBlank(t).Tapped(func(tpm2.TPMCC, []byte, func() []byte) []byte { return nil }))
	if refused(t, err, "failed", "used again"); fault.CodeOf(err) != fault.DeviceUnavailable {
		t.Errorf("the code is %q", fault.CodeOf(err))
	}
}

func TestATPMThatHangsTimesOutAndIsUsedAgain(t *testing.T) {
	chip := swtpm.StartBlank(t)
	ref := create(t, chip.Store()).Ref()
	var key ports.Key
	rig.Eventually(t, "the key to open", func() bool {
		key, _ = tpm.Store{Timeout: 400 * time.Millisecond}.Open(t.Context(), ref)
		return key != nil
	})
	resume := chip.Hang()
	for range 4 { // more than the socket's backlog
		refused(t, sign(key), "timed out", "used again")
	}
	resume()
	rig.Eventually(t, "a signature", func() bool { return sign(key) == nil })
}

func TestAClientThatDiesAtAnyCommandLeaksNoHandle(t *testing.T) {
	inBothModes(t, func(t *testing.T, chip *swtpm.TPM, mode string) {
		var left atomic.Int32
		store := chip.Tapped(func(_ tpm2.TPMCC, _ []byte, forward func() []byte) []byte {
			if reply := forward(); left.Add(-1) > 0 {
				return reply
			}
			return nil
		}, mode, "pcrs=7")
		leaked := false
		for commands := int32(1); ; commands++ {
			left.Store(commands)
			if tryCreate(t, store) == nil {
				break
			}
			if commands == 100 {
				t.Fatal("no number of commands is enough")
			}
			leaked = leaked || chip.Handles() > 0
			create(t, chip.Store(mode, "pcrs=7"))
		}
		create(t, chip.Store(mode))
		if left := chip.Handles(); !leaked || left != 0 {
			t.Errorf("a death left handles behind: %v; %d remain", leaked, left)
		}
	})
}

func TestManyRotationsLeakNoHandle(t *testing.T) {
	chip := swtpm.StartBlank(t)
	for i := range 200 {
		create(t, chip.Store([]string{"mode=native", "pcrs=7", "mode=sealed"}[i%3]))
	}
	if left := chip.Handles(); left != 0 {
		t.Errorf("%d handles remain", left)
	}
}
