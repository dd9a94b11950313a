package attest_test

import (
	"bytes"
	"crypto/x509"
	"testing"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/swtpm"
)

func FuzzAManufacturersCertificateKeepsItsBytes(f *testing.F) {
	s := newScene(f)
	f.Add(s.maker.IssueWithSerial(swtpm.EKProfile(), s.ek, 0, 2, 3, 4, 5))
	f.Add(s.maker.IssueWithSerial(swtpm.EKProfile(), s.ek, 0x91, 2, 3, 4, 5))
	f.Add(pki.EncodeCertificates(s.maker.Issuer, s.maker.Root))
	f.Fuzz(func(t *testing.T, content []byte) {
		given := bytes.Clone(content)
		certs, _ := attest.ReadCertificates(content)
		if cert, err := attest.ParseCertificate(content); err == nil {
			if certs = append(certs, cert); !bytes.Equal(cert.Raw, given) {
				t.Error("the certificate is not the one given")
			}
		}
		for _, cert := range certs {
			if !bytes.Contains(cert.Raw, cert.RawTBSCertificate) {
				t.Error("other bytes would be verified than the certificate has")
			}
		}
		if !bytes.Equal(content, given) {
			t.Error("the input was changed")
		}
	})
}

func FuzzTheWeakerEvidenceCountsOnlyForTheVouchedChip(f *testing.F) {
	s := newScene(f)
	s.Known, s.AllowSealed = attest.ChipOf(s.ek), true
	ek, key := rig.Must(x509.MarshalPKIXPublicKey(s.ek)), rig.Must(x509.MarshalPKIXPublicKey(s.key))
	sealed := tpm2.Marshal(tpm2.TPMTPublic{Type: tpm2.TPMAlgKeyedHash, NameAlg: tpm2.TPMAlgSHA256, ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true}})
	f.Add(ek, sealed, key)
	f.Add(key, sealed, key)
	offCurve := bytes.Clone(ek)
	offCurve[len(ek)-1] ^= 1
	f.Add(offCurve, sealed, key)
	f.Add(ek, sealed, offCurve)
	f.Add(ek, s.evidence.KeyPublic, []byte{})
	f.Fuzz(func(t *testing.T, ek, object, sealedKey []byte) {
		challenge, err := s.Challenge(attest.Evidence{EKPublic: ek, KeyPublic: object, SealedKey: sealedKey}, token, s.now)
		if err != nil {
			denied(t, "evidence", err, "")
		} else if attest.ChipOf(rig.Must(x509.ParsePKIXPublicKey(ek))) != s.Known || s.Solve(challenge, token).Sealed() != (len(sealedKey) > 0) {
			t.Errorf("it got the ticket %s", challenge.Ticket)
		}
	})
}

func FuzzAPCRSelectionReadsBack(f *testing.F) {
	f.Add("7, 0 23")
	f.Add("[0,24]")
	f.Fuzz(func(t *testing.T, text string) {
		selection, err := attest.ParsePCRs(text)
		if err != nil && selection.UnmarshalJSON([]byte(text)) != nil {
			return
		}
		if again, err := attest.ParsePCRs(selection.String()); err != nil || again != selection {
			t.Errorf("%q reads back as %v, %v", text, again, err)
		}
	})
}
