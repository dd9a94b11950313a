package tpm_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"

	keyfile "github.com/foxboron/go-tpm-keyfiles"
	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/adapters/keystore/tpm"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/swtpm"
)

var keys tpm.Store

func create(t *testing.T, store ports.KeyStore) ports.Key {
	t.Helper()
	key, err := keys.Create(t.Context(), store, "a")
	rig.OK(t, err)
	return key
}

func tryCreate(t *testing.T, store ports.KeyStore) error {
	_, err := keys.Create(t.Context(), store, "a")
	return err
}

func open(t *testing.T, ref ports.KeyRef) error {
	_, err := keys.Open(t.Context(), ref)
	return err
}

func sign(key ports.Key) error {
	digest := make([]byte, 48)
	signature, err := key.Sign(rand.Reader, digest, crypto.SHA384)
	if err == nil && !ecdsa.VerifyASN1(key.Public().(*ecdsa.PublicKey), digest, signature) {
		return errors.New("the signature is wrong")
	}
	return err
}

func refused(t *testing.T, err error, cause, fix string) {
	t.Helper()
	if fault.KindOf(err) != fault.KeyStore || !strings.Contains(err.Error(), cause) || !strings.Contains(fault.HintOf(err), fix) {
		t.Fatalf("got %v (%s), want a key-store error about %q with a hint about %q", err, fault.HintOf(err), cause, fix)
	}
}

func inBothModes(t *testing.T, test func(t *testing.T, chip *swtpm.TPM, mode string)) {
	for _, mode := range []string{"mode=native", "mode=sealed"} {
		t.Run(mode, func(t *testing.T) { test(t, swtpm.StartBlank(t), mode) })
	}
}

func loadWithTools(t *testing.T, chip *swtpm.TPM, key ports.Key) {
	t.Helper()
	rig.OK(t, os.WriteFile(chip.Path("agent.key"), key.Ref(), 0o600))
	chip.Tool("tpm2_load", "-r", "agent.key", "-c", "key.ctx")
}

func TestTPM2ToolsLoadTheKeyFile(t *testing.T) {
	chip := swtpm.StartBlank(t)
	key := create(t, chip.Store())
	loadWithTools(t, chip, key)
	shown := chip.Tool("tpm2_readpublic", "-c", "key.ctx", "-f", "pem", "-o", "public.pem")
	if !strings.Contains(shown, "value: fixedtpm|fixedparent|sensitivedataorigin|userwithauth|noda|sign\n") {
		t.Errorf("tpm2_readpublic shows\n%s", shown)
	}
	saved, err := os.ReadFile(chip.Path("public.pem"))
	rig.OK(t, err)
	if public, err := pki.ParsePublicKey(saved); err != nil || !pki.SameKey(public, key.Public()) {
		t.Errorf("tpm2-tools loaded another key: %v", err)
	}
}

func TestAPCRBindingCannotBeBypassedWithAnEmptyPassword(t *testing.T) {
	chip := swtpm.StartBlank(t)
	loadWithTools(t, chip, create(t, chip.Store("mode=sealed", "pcrs=7")))
	chip.Tool("tpm2_unseal", "-c", "key.ctx", "-p", "pcr:sha256:7")
	if out, err := chip.Command("tpm2_unseal", "-c", "key.ctx").CombinedOutput(); err == nil || !bytes.Contains(out, []byte("0x12F")) {
		t.Errorf("want TPM_RC_AUTH_UNAVAILABLE, got %v", err)
	}
}

func TestASealedKeyNeverCrossesTheBusInTheClear(t *testing.T) {
	chip := swtpm.StartBlank(t)
	for _, options := range [][]string{{"mode=sealed"}, {"mode=sealed", "pcrs=7"}} {
		var lock sync.Mutex
		var bus []byte
		key := create(t, chip.Tapped(func(_ tpm2.TPMCC, command []byte, forward func() []byte) []byte {
			lock.Lock()
			defer lock.Unlock()
			reply := forward()
			bus = append(append(bus, command...), reply...)
			return reply
		}, options...))
		loadWithTools(t, chip, key)
		args := []string{"-c", "key.ctx"}
		if len(options) > 1 {
			args = append(args, "-p", "pcr:sha256:7")
		}
		scalar := []byte(chip.Tool("tpm2_unseal", args...))
		lock.Lock()
		if len(scalar) != 48 || len(bus) == 0 || bytes.Contains(bus, scalar) {
			t.Errorf("%v: a secret of %d bytes, and it shows in %d bytes of traffic", options, len(scalar), len(bus))
		}
		lock.Unlock()
	}
}

func TestKeysMadeByTPM2ToolsSignCertificates(t *testing.T) {
	chip := swtpm.StartBlank(t)
	chip.SetOwnerPassword()
	chip.PersistParent()
	for _, algorithm := range []string{"rsa2048", "ecc256"} {
		chip.Tool("tpm2_create", "-C", "0x81000001", "-G", algorithm, "-u", "public", "-r", "private")
		key, err := keys.Open(t.Context(), keyFileFromTools(t, chip, 0x81000001))
		rig.OK(t, err)
		_, err = x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
		rig.OK(t, err)
	}
}

// keyFileFromTools wraps the files "public" and "private" as a key file.
func keyFileFromTools(t *testing.T, chip *swtpm.TPM, parent tpm2.TPMHandle) ports.KeyRef {
	t.Helper()
	public, publicErr := os.ReadFile(chip.Path("public"))
	private, privateErr := os.ReadFile(chip.Path("private"))
	rig.OK(t, errors.Join(publicErr, privateErr))
	key := keyfile.NewTPMKey(keyfile.OIDLoadableKey, tpm2.BytesAs2B[tpm2.TPMTPublic](public[2:]),
		tpm2.TPM2BPrivate{Buffer: private[2:]}, keyfile.WithParent(parent))
	return append([]byte("Key-Store: "+chip.Store()+"\n"), key.Bytes()...)
}

func TestAKeyFileIsLocatedWithoutItsTPM(t *testing.T) {
	chip := swtpm.StartBlank(t)
	ref := create(t, chip.Store("pcrs=7+0,7")).Ref()
	chip.Kill()
	if home, err := keys.Locate(ref); err != nil || home.Store != chip.Store("pcrs=0,7") {
		t.Errorf("got %v, %v", home, err)
	}
	_, bare, _ := bytes.Cut(ref, []byte("\n"))
	if _, err := keys.Locate(bare); fault.KindOf(err) != fault.LocalState || !strings.Contains(err.Error(), "names no PCRs") {
		t.Errorf("without its first line: %v", err)
	}
}
