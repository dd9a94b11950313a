//go:build cgo

package pkcs11_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"os"
	"strings"
	"testing"

	"cyphers.example/scout/adapters/keystore/pkcs11"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/softhsm"
)

var keys pkcs11.Store

func create(t *testing.T, store ports.KeyStore) ports.Key {
	t.Helper()
	key, err := keys.Create(t.Context(), store, "ours")
	rig.OK(t, err)
	return key
}

func sign(key ports.Key) error {
	digest := make([]byte, 48)
	signature, err := key.Sign(rand.Reader, digest, crypto.SHA384)
	if err == nil && !ecdsa.VerifyASN1(key.Public().(*ecdsa.PublicKey), digest, signature) {
		return errors.New("the signature is wrong")
	}
	return err
}

func refused(t *testing.T, err error, cause string, code fault.Code) {
	t.Helper()
	if fault.KindOf(err) != fault.KeyStore || !strings.Contains(err.Error(), cause) || fault.HintOf(err) == "" || fault.CodeOf(err) != code {
		t.Fatalf("got %v (code %q), want a key-store error about %q with a hint and the code %q", err, fault.CodeOf(err), cause, code)
	}
	if strings.Contains(err.Error()+fault.HintOf(err), softhsm.PIN) {
		t.Fatal("the error shows the PIN")
	}
}

// sweep deletes all our keys but one, as a program does after a rotation.
func sweep(t *testing.T, store ports.KeyStore, keep ports.Key) {
	t.Helper()
	refs, err := keys.List(t.Context(), store, "ours")
	rig.OK(t, err)
	for _, ref := range refs {
		if string(ref) != string(keep.Ref()) {
			rig.OK(t, keys.Delete(t.Context(), ref))
		}
	}
}

func TestPKCS11ToolSeesAKeyThatOnlySignsAndNeverLeaves(t *testing.T) {
	token := softhsm.InProcess(t)
	if strings.Contains(string(create(t, token.Store()).Ref()), softhsm.PIN) {
		t.Error("the reference holds the PIN")
	}
	objects := token.Objects()
	if len(objects) != 2 {
		t.Fatalf("the token holds %+v", objects)
	}
	for _, o := range objects {
		if o.Private && (o.Usage != "sign" || o.Access != "sensitive, always sensitive, never extractable, local") || !o.Private && o.Usage != "verify" {
			t.Errorf("pkcs11-tool shows %+v", o)
		}
	}
}

func TestManyRotationsLeaveOneKeyOfOursAndEveryOther(t *testing.T) {
	token := softhsm.InProcess(t)
	token.Generate("EC:secp384r1", "theirs", "01")
	neighbour, err := keys.Create(t.Context(), token.Store(), "neighbour")
	rig.OK(t, err)
	var current ports.Key
	for i := range 200 {
		if i%7 == 0 {
			create(t, token.Store()) // abandoned before its reference was saved
		}
		current = create(t, token.Store())
		sweep(t, token.Store(), current)
	}
	rig.OK(t, errors.Join(sign(current), sign(neighbour)))
	if objects := token.Objects(); len(objects) != 6 {
		t.Errorf("want three pairs, got %+v", objects)
	}
}

func TestHalfAKeyPairIsCleanedUp(t *testing.T) {
	for _, lost := range []string{"privkey", "pubkey"} {
		token := softhsm.InProcess(t)
		create(t, token.Store())
		token.Tool("--delete-object", "--type", lost, "--id", token.Objects()[0].ID)
		sweep(t, token.Store(), create(t, token.Store()))
		if objects := token.Objects(); len(objects) != 2 {
			t.Errorf("without its %s: want one pair, got %+v", lost, objects)
		}
	}
}

func TestCleanUpSparesAKeyMadeUnderAnotherSpellingOfTheToken(t *testing.T) {
	token := softhsm.InProcess(t)
	rig.OK(t, os.Symlink(token.PINFile, token.PINFile+"2"))
	create(t, token.Store())
	moved := create(t, token.Store()+"2")
	sweep(t, token.Store(), moved)
	rig.OK(t, sign(moved))
	if objects := token.Objects(); len(objects) != 2 {
		t.Errorf("want one pair, got %+v", objects)
	}
}

func TestAnEditedReferenceKeepsItsID(t *testing.T) {
	store := softhsm.InProcess(t).Store()
	id := func(ref string) string {
		home, err := keys.Locate(ports.KeyRef(ref))
		rig.OK(t, err)
		return home.ID
	}
	ref, other := string(create(t, store).Ref()), string(create(t, store).Ref())
	if edited := strings.TrimSpace(ref) + "-moved\r\n"; id(edited) != id(ref) || id(other) == id(ref) {
		t.Errorf("the key is %s, edited %s, and another %s", id(ref), id(edited), id(other))
	}
}

func TestASuppliedKeyOpensByLabelOrIDAndIsNeverDeleted(t *testing.T) {
	token := softhsm.InProcess(t)
	token.Generate("rsa:2048", "our ca", "01")
	token.Generate("EC:prime256v1", "other", "02")
	for name, want := range map[string]x509.PublicKeyAlgorithm{
		"object=our%20ca": x509.RSA, "id=%01": x509.RSA, "object=other;id=%02;type=private": x509.ECDSA,
	} {
		key, err := keys.Open(t.Context(), token.Ref(name))
		rig.OK(t, err)
		der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
		rig.OK(t, err)
		if cert, err := x509.ParseCertificate(der); err != nil || cert.PublicKeyAlgorithm != want {
			t.Errorf("%s is not the %v key: %v", name, want, err)
		}
		refused(t, keys.Delete(t.Context(), key.Ref()), "another program", "")
	}
	if objects := token.Objects(); len(objects) != 4 {
		t.Errorf("want two pairs, got %+v", objects)
	}
}

func TestAKeyThatIsMissingAmbiguousOrMismatchedIsRefused(t *testing.T) {
	token := softhsm.InProcess(t)
	token.Generate("EC:prime256v1", "twin", "01")
	token.Generate("EC:prime256v1", "twin", "02")
	token.Generate("EC:prime256v1", "left", "03")
	token.Tool("--delete-object", "--type", "pubkey", "--label", "left")
	token.Generate("EC:prime256v1", "right", "03")
	for name, cause := range map[string]string{"object=none": "no key pair", "object=twin": "2 key pairs", "object=left": "does not match"} {
		_, err := keys.Open(t.Context(), token.Ref(name))
		refused(t, err, cause, "")
	}
}

func TestAKeyReplacedUnderItsURIDoesNotSign(t *testing.T) {
	token := softhsm.InProcess(t)
	token.Generate("EC:secp384r1", "ca", "01")
	key, err := keys.Open(t.Context(), token.Ref("object=ca"))
	rig.OK(t, err)
	token.Tool("--delete-object", "--type", "privkey", "--label", "ca")
	token.Tool("--delete-object", "--type", "pubkey", "--label", "ca")
	token.Generate("EC:secp384r1", "ca", "01")
	refused(t, sign(key), "another key", "")
}
