package attest_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/swtpm"
)

func TestAnOddSerialIsReadAndItsOriginalBytesAreVerified(t *testing.T) {
	for name, serial := range map[string][]byte{"a leading zero": {0, 0x22, 0x33, 0x44, 0x55}, "negative": {0x91, 0x22, 0x33, 0x44, 0x55}} {
		s := newScene(t)
		leaf := s.maker.IssueWithSerial(swtpm.EKProfile(), s.ek, serial...)
		if _, err := x509.ParseCertificate(leaf); err == nil {
			t.Fatalf("%s: package x509 reads it, so this shows nothing", name)
		}
		s.evidence.EKCertificates = [][]byte{leaf}
		s.proof(t)

		// The second has what the parser puts in the serial's place.
		for _, signed := range [][]byte{{0, 0x23, 0x33, 0x44, 0x55}, {1, 0x22, 0x33, 0x44, 0x55}} {
			s.evidence.EKCertificates = [][]byte{bytes.Replace(s.maker.IssueWithSerial(swtpm.EKProfile(), s.ek, signed...), signed, serial, 1)}
			_, err := s.Challenge(s.evidence, token, s.now)
			denied(t, name+", edited", err, "trusted manufacturer")
		}

		key := rig.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
		der := s.maker.IssueWithSerial(&x509.Certificate{
			Subject: pkix.Name{CommonName: "odd"}, NotAfter: s.now.Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
		}, key.Public(), serial...)
		ca := rig.Must(attest.ParseCertificate(der))
		s.evidence.EKCertificates = [][]byte{rig.Must(x509.CreateCertificate(rand.Reader, swtpm.EKProfile(), ca, s.ek, key)), der}
		s.proof(t)
		s.evidence.EKCertificates, s.Roots = s.evidence.EKCertificates[:1], x509.NewCertPool()
		s.Roots.AddCert(ca)
		s.proof(t)
	}
}

func TestACertificateWithoutExtendedUsageCountsOnlyForAKeyThatDecrypts(t *testing.T) {
	s := newScene(t)
	challenge := func(profile x509.Certificate) error {
		profile.NotAfter, profile.BasicConstraintsValid = s.now.Add(time.Hour), true
		s.evidence.EKCertificates = [][]byte{s.maker.Issue(&profile, s.ek).Raw}
		_, err := s.Challenge(s.evidence, token, s.now)
		return err
	}
	rig.OK(t, challenge(x509.Certificate{KeyUsage: x509.KeyUsageKeyEncipherment}))
	rig.OK(t, challenge(x509.Certificate{KeyUsage: x509.KeyUsageKeyAgreement}))
	for name, profile := range map[string]x509.Certificate{
		"a signing key": {KeyUsage: x509.KeyUsageDigitalSignature},
		"both":          {KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageKeyAgreement},
		"a server":      {KeyUsage: x509.KeyUsageKeyAgreement, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}},
		"a CA":          {KeyUsage: x509.KeyUsageKeyAgreement, IsCA: true},
	} {
		denied(t, name, challenge(profile), "not for a TPM")
	}
}

func TestAChipWithoutACertificateCountsOnlyIfVouchedFor(t *testing.T) {
	s := newScene(t)
	s.evidence.EKCertificates, s.evidence.EKPublic = nil, rig.Must(x509.MarshalPKIXPublicKey(s.ek))
	_, err := s.Challenge(s.evidence, token, s.now)
	denied(t, "nobody vouches", err, "--ek-hash "+attest.ChipOf(s.ek).String()+" --no-ek-cert")

	other := newKey(t, elliptic.P256())
	s.Roots, s.Known = nil, attest.ChipOf(other)
	_, err = s.Challenge(s.evidence, token, s.now)
	denied(t, "another chip is vouched for", err, "must be in")

	s.Known = attest.ChipOf(s.ek)
	if chip, err := s.Verify(s.proof(t), token, s.key, s.now); err != nil || chip != s.Known {
		t.Errorf("got %v, %v", chip, err)
	}
	s.evidence.EKCertificates = s.certify(other, oidEKCertificate)
	_, err = s.Challenge(s.evidence, token, s.now)
	denied(t, "the vouched key beside another's certificate", err, "--tpm-roots")

	s.evidence.EKCertificates, s.evidence.EKPublic = nil, []byte{1}
	_, err = s.Challenge(s.evidence, token, s.now)
	denied(t, "junk", err, "malformed")
}

func TestASealedProofCountsOnlyWhereAllowedAndNeverAsMadeInside(t *testing.T) {
	s := newScene(t)
	inside := s.evidence
	object := tpm2.TPMTPublic{Type: tpm2.TPMAlgKeyedHash, NameAlg: tpm2.TPMAlgSHA256, ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true}}
	s.evidence.KeyPublic, s.evidence.SealedKey = tpm2.Marshal(object), rig.Must(x509.MarshalPKIXPublicKey(s.key))
	strict := s.Verifier
	_, err := strict.Challenge(s.evidence, token, s.now)
	denied(t, "not allowed", err, "not made inside")

	s.AllowSealed = true
	proof := s.proof(t)
	if chip, err := s.Verify(proof, token, s.key, s.now); err != nil || chip != attest.ChipOf(s.ek) || !proof.Sealed() {
		t.Fatalf("got %v, %v", chip, err)
	}
	_, err = strict.Verify(proof, token, s.key, s.now)
	denied(t, "no longer allowed", err, "not made inside")
	_, err = s.Verify(attest.Proof(strings.Replace(string(proof), ".sealed", "", 1)), token, s.key, s.now)
	denied(t, "the mark removed", err, "does not answer")
	_, err = s.Verify(proof, token, newKey(t, elliptic.P384()), s.now)
	denied(t, "another key", err, "another key")
	_, err = s.Verify(proof, []byte("other"), s.key, s.now)
	denied(t, "another token", err, "this token")

	object.ObjectAttributes.FixedTPM = false
	for cause, e := range map[string]attest.Evidence{
		"not made inside":       {EKCertificates: inside.EKCertificates, KeyPublic: s.evidence.KeyPublic},
		"not sealed to one TPM": {EKCertificates: inside.EKCertificates, KeyPublic: tpm2.Marshal(object), SealedKey: s.evidence.SealedKey},
		"is not sealed":         {EKCertificates: inside.EKCertificates, KeyPublic: inside.KeyPublic, SealedKey: s.evidence.SealedKey},
		"malformed":             {EKCertificates: inside.EKCertificates, KeyPublic: s.evidence.KeyPublic, SealedKey: []byte{1}},
		"trusted manufacturer":  {EKCertificates: newScene(t).evidence.EKCertificates, KeyPublic: s.evidence.KeyPublic, SealedKey: s.evidence.SealedKey},
	} {
		_, err := s.Challenge(e, token, s.now)
		denied(t, cause, err, cause)
	}
	if s.evidence = inside; s.proof(t).Sealed() {
		t.Error("a key made inside is taken for sealed")
	}
}

func TestAFileOfCertificatesNamesEachThatCannotBeRead(t *testing.T) {
	maker := swtpm.NewMaker(t)
	encode := func(der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}) }
	good := encode(maker.Root.Raw)
	badKey := bytes.Replace(maker.Issuer.Raw, maker.Issuer.RawSubjectPublicKeyInfo[30:], make([]byte, len(maker.Issuer.RawSubjectPublicKeyInfo)-30), 1)
	file := slices.Concat([]byte("\xef\xbb\xbf# makers\n"), encode(badKey), good, bytes.Replace(good, []byte("MI"), []byte("!!"), 1), good, good[:200])
	certs, unreadable := attest.ReadCertificates(bytes.ReplaceAll(file, []byte("\n"), []byte("\r\n")))
	if len(certs) != 2 || len(unreadable) != 3 {
		t.Fatalf("got %d certificates and %v", len(certs), unreadable)
	}
	for i, want := range []string{"certificate 1 (CN=Test TPM Issuer)", "certificate 3 ", "certificate 5 "} {
		if !strings.HasPrefix(unreadable[i].Error(), want) {
			t.Errorf("got %v, want %s", unreadable[i], want)
		}
	}
	if certs, unreadable := attest.ReadCertificates(append(maker.Root.Raw, 0xff, 0xff)); len(certs) != 1 || unreadable != nil {
		t.Errorf("padded DER: got %d certificates and %v", len(certs), unreadable)
	}
}

func TestAPCRSelectionIsAListInJSON(t *testing.T) {
	selection := rig.Must(attest.ParsePCRs("23 7,0,7"))
	saved, back := rig.Must(json.Marshal(selection)), attest.PCRs(2)
	if err := json.Unmarshal(saved, &back); err != nil || back != selection || string(saved) != "[0,7,23]" {
		t.Errorf("%s reads back as %v, %v", saved, back, err)
	}
	for _, bad := range []string{"[24]", "[-1]", `"7; reboot"`} {
		if json.Unmarshal([]byte(bad), &back) == nil {
			t.Errorf("%s is accepted", bad)
		}
	}
}
