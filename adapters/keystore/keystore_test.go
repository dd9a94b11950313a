package keystore_test

import (
	"os/exec"
	"strings"
	"testing"

	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

const way = "?module-path=/none/module.so&pin-source=/none/pin"

var goodStores = []ports.KeyStore{
	"", "file", " file\r\n", "tpm", "tpm:", "tpm:?mode=sealed", "tpm:?device=/none/tpm&pcrs=7,0", "tpm:?pcrs=0+7\n",
	"pkcs11:token=a" + way, "pkcs11:model=m;manufacturer=Some%20One;serial=1;token=b%C3%BCro" + way,
	"pkcs11:slot-id=3?pin-source=file:///none/pin&module-path=/none/module.so",
}

var badStores = map[ports.KeyStore]string{
	"files":                               "unknown kind",
	"pkcs-11:token=a?pin-value=hunter2":   "unknown kind",
	"tpm2":                                "malformed",
	"tpm:device=/none/tpm":                "malformed",
	"tpm:?device=tpm0":                    "absolute",
	"tpm:?mode=seal":                      "native, sealed or auto",
	"tpm:?pcr=7":                          `no option "pcr"`,
	"tpm:?pcrs=":                          "no PCR",
	"tpm:?pcrs=24":                        "0 to 23",
	"tpm:?pcrs=7&pcrs=0":                  "twice",
	"pkcs11:" + way:                       "names no token",
	"pkcs11:token=a":                      "module-path",
	"pkcs11:token=a?module-path=m.so":     "not absolute",
	"pkcs11:token=a?module-path=/m.so":    "pin-source",
	"pkcs11:token=a;token=b" + way:        "repeats",
	"pkcs11:token=a;serail=1" + way:       "unknown attribute",
	"pkcs11:token=a;object=ca" + way:      "names a key",
	"pkcs11:token=a?pin-value=hunter2":    "holds a PIN",
	"pkcs11:token=a;pin-value=hunter2":    "holds a PIN",
	"pkcs11:token=a;type=hunter2" + way:   "malformed",
	"pkcs11:token=a" + way + "&p=hunter2": "unknown attribute",
}

func TestCheckAcceptsWellFormedStoresWithoutADevice(t *testing.T) {
	for _, store := range goodStores {
		if err := keystore.Check(store); err != nil {
			t.Errorf("%q: %v", store, err)
		}
	}
}

func TestABadStoreIsAUsageErrorThatNamesTheCauseAndNoPIN(t *testing.T) {
	for store, cause := range badStores {
		_, createErr := keystore.New().Create(t.Context(), store, "a")
		_, listErr := keystore.New().List(t.Context(), store, "a")
		for _, err := range []error{keystore.Check(store), createErr, listErr} {
			if fault.KindOf(err) != fault.Usage || fault.HintOf(err) == "" ||
				!strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%q: got %v, want a usage error about %q", store, err, cause)
			}
		}
	}
}

func TestNoStoreMeansAFile(t *testing.T) {
	key, err := keystore.New().Create(t.Context(), "", "a")
	if err != nil || !strings.HasPrefix(string(key.Ref()), "-----BEGIN PRIVATE KEY-----") {
		t.Fatalf("no PKCS#8 key: %v", err)
	}
}

func TestKeysFromOpenSSLOpen(t *testing.T) {
	rig.Need(t, "openssl")
	for _, command := range []string{
		"genrsa -traditional 2048", "genpkey -algorithm RSA", "ecparam -genkey -name prime256v1", "ecparam -genkey -name secp384r1",
	} {
		saved, err := exec.Command("openssl", strings.Fields(command)...).Output()
		if err == nil {
			_, err = keystore.New().Open(t.Context(), saved)
		}
		if err != nil {
			t.Errorf("openssl %s: %v", command, err)
		}
	}
}

func FuzzCheck(f *testing.F) {
	for _, store := range goodStores {
		f.Add(string(store))
	}
	for store := range badStores {
		f.Add(string(store))
	}
	f.Fuzz(func(t *testing.T, store string) {
		if err := keystore.Check(ports.KeyStore(store)); err != nil && fault.KindOf(err) != fault.Usage {
			t.Errorf("not a usage error: %v", err)
		}
	})
}
