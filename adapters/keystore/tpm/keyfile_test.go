package tpm

import (
	"encoding/pem"
	"reflect"
	"testing"

	keyfile "github.com/foxboron/go-tpm-keyfiles"
	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/fault"
)

func FuzzAKeyFileSurvivesBeingWritten(f *testing.F) {
	sealed := tpm2.TPMTPublic{Type: tpm2.TPMAlgKeyedHash}
	for _, public := range []tpm2.TPMTPublic{tpm2.ECCSRKTemplate, tpm2.RSASRKTemplate, sealed} {
		der := keyfile.Marshal(keyfile.NewTPMKey(keyfile.OIDLoadableKey, tpm2.New2B(public), tpm2.TPM2BPrivate{Buffer: []byte{1}}))
		f.Add("tpm", der)
		f.Add("tpm:?pcrs=7+0&device=/a%20b%26%0A/%252F", der)
	}
	f.Fuzz(func(t *testing.T, store string, der []byte) {
		b, err := decode(append([]byte(storeLine+store+"\n"), pem.EncodeToMemory(&pem.Block{Type: "TSS2 PRIVATE KEY", Bytes: der})...))
		if err != nil {
			if fault.KindOf(err) != fault.LocalState {
				t.Errorf("wrong kind: %v", err)
			}
			return
		}
		if again, err := decode(b.encode()); err != nil || !reflect.DeepEqual(again.config, b.config) {
			t.Errorf("%v reads back as %v, %v", b.config, again.config, err)
		}
	})
}
