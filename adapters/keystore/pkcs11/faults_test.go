//go:build cgo

package pkcs11_test

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/adapters/keystore/pkcs11"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/softhsm"
)

func tryCreate(t *testing.T, store ports.KeyStore) error {
	_, err := keys.Create(t.Context(), store, "ours")
	return err
}

func TestARemovedTokenIsNamedAndUsedAgainWhenItReturns(t *testing.T) {
	token := softhsm.InProcess(t)
	key := create(t, token.Store())
	for _, operation := range []func() error{
		func() error { _, err := keys.List(t.Context(), token.Store(), "ours"); return err },
		func() error { return keys.Delete(t.Context(), key.Ref()) },
		func() error { _, err := keys.Open(t.Context(), key.Ref()); return err },
		func() error { return sign(key) },
	} {
		token.Remove()
		refused(t, operation(), "not present", fault.DeviceUnavailable)
		token.Return()
		rig.OK(t, sign(key))
	}
}

func TestLostSessionsCostOneLoginAndNoSignature(t *testing.T) {
	faulty := softhsm.InProcess(t).Faulty()
	key := create(t, faulty.Store)
	faulty.Inject(softhsm.LoseSessions)
	rig.OK(t, sign(key))
	rig.OK(t, sign(key))
	if logins := faulty.Logins(); logins != 2 {
		t.Errorf("%d logins, want 2", logins)
	}
}

func TestARejectedPINIsNotTriedAgainUntilItsFileIsSaved(t *testing.T) {
	token := softhsm.InProcess(t)
	faulty := token.Faulty()
	token.WritePIN(softhsm.PIN + "x")
	for range 5 {
		refused(t, tryCreate(t, faulty.Store), "rejected the PIN", fault.PINRejected)
	}
	if logins := faulty.Logins(); logins != 1 {
		t.Errorf("the wrong PIN was sent %d times", logins)
	}
	token.Tool("--change-pin", "--new-pin", softhsm.PIN+"x")
	rig.OK(t, os.Chtimes(token.PINFile, time.Time{}, time.Now().Add(time.Second)))
	rig.OK(t, tryCreate(t, faulty.Store))
}

func TestAWrongPINDoesNotRideOnAnotherLogin(t *testing.T) {
	token := softhsm.InProcess(t)
	key := create(t, token.Store())
	rig.OK(t, os.WriteFile(token.PINFile+"2", []byte("wrong"), 0o600))
	refused(t, tryCreate(t, token.Store()+"2"), "rejected the PIN", fault.PINRejected)
	rig.OK(t, sign(key))
}

func TestTheLastTryIsNeverUsed(t *testing.T) {
	faulty := softhsm.InProcess(t).Faulty()
	for state, cause := range map[softhsm.Fault]string{softhsm.FinalTry: "one try", softhsm.Locked: "locked"} {
		end := faulty.Inject(state)
		refused(t, tryCreate(t, faulty.Store), cause, fault.PINRejected)
		end()
	}
	if logins := faulty.Logins(); logins != 0 {
		t.Errorf("%d PINs were sent", logins)
	}
	rig.OK(t, tryCreate(t, faulty.Store))
}

func TestAPINFileWorksAsPeopleSaveIt(t *testing.T) {
	token := softhsm.InProcess(t)
	faulty := token.Faulty()
	rig.OK(t, os.Remove(token.PINFile))
	refused(t, tryCreate(t, faulty.Store), "cannot read the PIN", "")
	for _, content := range []string{"\n", "# the PIN\n" + softhsm.PIN} {
		token.WritePIN(content)
		refused(t, tryCreate(t, faulty.Store), "empty or has several lines", "")
	}
	token.WritePIN("\ufeff" + softhsm.PIN + "\r\n")
	rig.OK(t, tryCreate(t, ports.KeyStore(strings.Replace(string(faulty.Store), "pin-source=", "pin-source=file://", 1))))
	if logins := faulty.Logins(); logins != 1 {
		t.Errorf("%d PINs were sent, want only the right one", logins)
	}
}

func TestTwoTokensWithOneLabelNeedASerial(t *testing.T) {
	token := softhsm.InProcess(t)
	token.AddToken(token.Label)
	err := tryCreate(t, token.Store())
	refused(t, err, "2 tokens match", "")
	serial := regexp.MustCompile(`[0-9a-f]{16}`).FindString(err.Error())
	rig.OK(t, tryCreate(t, ports.KeyStore(strings.Replace(string(token.Store()), "?", ";serial="+serial+"?", 1))))
}

func TestAModuleThatCannotBeLoadedIsNamed(t *testing.T) {
	token := softhsm.InProcess(t)
	for _, module := range []string{token.PINFile, token.PINFile + ".so"} {
		refused(t, tryCreate(t, ports.KeyStore(strings.Replace(string(token.Store()), softhsm.Module, module, 1))), "cannot load", "")
	}
}

func TestATokenThatHangsTimesOutAndIsUsedAgain(t *testing.T) {
	faulty := softhsm.InProcess(t).Faulty()
	ref := create(t, faulty.Store).Ref()
	var key ports.Key
	rig.Eventually(t, "the key to open", func() bool {
		key, _ = pkcs11.Store{Timeout: 500 * time.Millisecond}.Open(t.Context(), ref)
		return key != nil
	})
	end := faulty.Inject(softhsm.Hang)
	refused(t, sign(key), "timed out", fault.DeviceUnavailable)
	end()
	rig.Eventually(t, "a signature", func() bool { return sign(key) == nil })
}

func TestSignaturesAreInsideTheTokenAtTheSameTime(t *testing.T) {
	const signers = 8
	faulty := softhsm.InProcess(t).Faulty()
	key := create(t, faulty.Store)
	end := faulty.Inject(softhsm.Hang)
	results := make(chan error, signers)
	for range signers {
		go func() { results <- sign(key) }()
	}
	rig.Eventually(t, "every signer to reach the token", func() bool { return faulty.Hung() == signers })
	end()
	var err error
	for range signers {
		err = errors.Join(err, <-results)
	}
	rig.OK(t, err)
}
