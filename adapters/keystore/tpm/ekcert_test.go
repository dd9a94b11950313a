package tpm

import (
	"bytes"
	"testing"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/swtpm"
)

func FuzzASlotGivesOnlyACertificateThatItHolds(f *testing.F) {
	der := swtpm.NewMaker(f).Issue(swtpm.EKProfile(), forge.Key(f).Public()).Raw
	f.Add(swtpm.WithHeader(der))
	f.Add(append(der, 0xff, 0xff))
	f.Fuzz(func(t *testing.T, content []byte) {
		cert, err := parseSlot(content)
		if err != nil {
			return
		}
		if _, err := attest.KindOf(cert.PublicKey); err != nil || !bytes.Contains(content, cert.Raw) {
			t.Errorf("it gives %x: %v", cert.Raw, err)
		}
	})
}
