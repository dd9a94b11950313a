//go:build cgo

package pkcs11_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	p11 "github.com/miekg/pkcs11"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

func TestTPM2PKCS11MakesBothTypesOfKey(t *testing.T) {
	token := swtpm.StartBlank(t).Token()
	for _, variable := range token.Env {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	_, err := keys.CreateRSA(t.Context(), token.Store, "ours")
	rig.OK(t, err)
	key := create(t, token.Store)
	sweep(t, token.Store, key)
	rig.OK(t, sign(key))
	if left := rig.Must(keys.List(t.Context(), token.Store, "ours")); len(left) != 1 {
		t.Errorf("the token holds %q", left)
	}
}

func TestAModuleIsAskedForNoMoreThanItAccepts(t *testing.T) {
	token := softhsm.InProcess(t)
	faulty := token.Faulty()
	for quirk, stillOff := range map[softhsm.Fault]string{softhsm.NoSignRecover: "decrypt", softhsm.NoDerive: "derive"} {
		end := faulty.Inject(quirk)
		key := create(t, faulty.Store)
		end()
		rig.OK(t, sign(key))
		sweep(t, faulty.Store, key)
		objects := token.Objects()
		for _, o := range objects {
			if len(objects) != 2 || o.Private && (strings.Contains(o.Usage, stillOff) || !strings.Contains(o.Access, "always sensitive, never extractable")) {
				t.Errorf("%s: pkcs11-tool shows %+v", quirk, objects)
			}
		}
	}
}

func TestAKeyThatIsNotAsAskedIsNamedAndDestroyed(t *testing.T) {
	token := softhsm.InProcess(t)
	faulty := token.Faulty()
	for quirk, cause := range map[softhsm.Fault]string{
		softhsm.Extractable: "not extractable", softhsm.NotSensitive: "sensitive",
		softhsm.NoID: "label and id", softhsm.ShortLabel: "label and id",
		softhsm.AlwaysAuthenticate: "a login for each signature",
		softhsm.SlotIDs:            "refuses to make an ECDSA P-384 key",
	} {
		end := faulty.Inject(quirk)
		refused(t, tryCreate(t, faulty.Store), cause, "")
		end()
		if left := token.Objects(); len(left) > 0 {
			t.Fatalf("%s: the token holds %+v", quirk, left)
		}
	}
}

func TestASuppliedKeyThatNeedsALoginForEachSignatureIsNamed(t *testing.T) {
	token := softhsm.InProcess(t)
	token.Tool("--keypairgen", "--key-type", "EC:secp384r1", "--label", "ca", "--id", "01", "--always-auth")
	_, err := keys.Open(t.Context(), token.Ref("object=ca"))
	refused(t, err, "a login for each signature", "")
}

func TestATokenThatShortensIDsLeaksNoKey(t *testing.T) {
	token := softhsm.InProcess(t)
	faulty := token.Faulty()
	faulty.Inject(softhsm.ShortID)
	var current ports.Key
	for range 3 {
		current = create(t, faulty.Store)
		sweep(t, faulty.Store, current)
	}
	faulty.Inject(softhsm.FailAfterMaking)
	refused(t, tryCreate(t, faulty.Store), "refuses to make", "")

	rig.OK(t, sign(rig.Must(keys.Open(t.Context(), current.Ref()))))
	if left := token.Objects(); len(left) != 2 || len(left[0].ID) != len("0102") {
		t.Errorf("want one pair with a short id, got %+v", left)
	}
}

func TestShortenedIDsDoNotCollide(t *testing.T) {
	faulty := softhsm.InProcess(t).Faulty()
	faulty.Inject(softhsm.OneByteID)
	for range 50 { // two of that many random bytes are equal 99 times in 100
		create(t, faulty.Store)
	}
	if logins := faulty.Logins(); logins != 1 {
		t.Errorf("%d keys had to be made again", logins-1)
	}
}

func TestOnlyAFailureThatCanPassIsAnOutage(t *testing.T) {
	faulty := softhsm.InProcess(t).Faulty()
	const vendors = p11.CKR_VENDOR_DEFINED + 1
	for _, c := range []struct {
		function softhsm.Function
		returns  uint
		cause    string
		code     fault.Code
	}{
		{softhsm.Login, p11.CKR_USER_PIN_NOT_INITIALIZED, "refuses a user's session", ""},
		{softhsm.Login, p11.CKR_GENERAL_ERROR, "failed", fault.DeviceUnavailable},
		{softhsm.Login, vendors, "failed", fault.DeviceUnavailable},
		{softhsm.Generate, p11.CKR_CURVE_NOT_SUPPORTED, "cannot make ECDSA P-384 keys", ""},
		{softhsm.Generate, p11.CKR_MECHANISM_INVALID, "cannot make ECDSA P-384 keys", ""},
		{softhsm.Generate, p11.CKR_GENERAL_ERROR, "refuses to make an ECDSA P-384 key", ""},
		{softhsm.Generate, p11.CKR_USER_TYPE_INVALID, "CKR_USER_TYPE_INVALID", ""},
		{softhsm.Generate, p11.CKR_DEVICE_MEMORY, "CKR_DEVICE_MEMORY", ""},
		{softhsm.Generate, p11.CKR_DEVICE_REMOVED, "failed", fault.DeviceUnavailable},
		{softhsm.Sign, p11.CKR_KEY_FUNCTION_NOT_PERMITTED, "refuses: ", ""},
		{softhsm.Sign, vendors, "refuses: ", ""},
		{softhsm.Sign, p11.CKR_DEVICE_ERROR, "failed", fault.DeviceUnavailable},
		{softhsm.Sign, p11.CKR_FUNCTION_FAILED, "failed", fault.DeviceUnavailable},
	} {
		end := faulty.Fail(c.function, c.returns)
		refused(t, tryCreate(t, faulty.Store), c.cause, c.code)
		end()
	}
	if left := rig.Must(keys.List(t.Context(), faulty.Store, "ours")); len(left) > 0 {
		t.Errorf("the token holds %q", left)
	}
}

func TestAHintQuotesTheModulesPath(t *testing.T) {
	dir := t.TempDir()
	rig.OK(t, os.Symlink(softhsm.Module, filepath.Join(dir, "vendor kit.so")))
	_, pin, _ := strings.Cut(string(softhsm.InProcess(t).Faulty().Store), "pin-source=")
	err := tryCreate(t, ports.KeyStore("pkcs11:token=absent?module-path="+dir+"/vendor%20kit.so&pin-source="+pin))
	if !strings.Contains(fault.HintOf(err), "--module '"+dir+"/vendor kit.so' ") {
		t.Errorf("got %v, with the hint %q", err, fault.HintOf(err))
	}
}
