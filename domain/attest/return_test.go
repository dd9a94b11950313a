package attest_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/test/rig"
)

func FuzzAClaimCountsOnlyWithTheChipsSecrets(f *testing.F) {
	s := newScene(f)
	values := attest.PCRValues{7: strings.Repeat("00", 32)}
	s.public.AuthPolicy.Buffer = rig.Must(hex.DecodeString(strings.TrimPrefix(rig.Must(values.Digest()).String(), "sha256:")))
	bound := tpm2.Marshal(s.public)
	sealed := tpm2.Marshal(tpm2.TPMTPublic{Type: tpm2.TPMAlgKeyedHash, NameAlg: tpm2.TPMAlgSHA256, ObjectAttributes: s.public.ObjectAttributes, AuthPolicy: s.public.AuthPolicy})
	template := &x509.Certificate{Subject: pkix.Name{SerialNumber: attest.ChipOf(s.ek).Hex()}}
	cert := rig.Must(x509.CreateCertificate(rand.Reader, template, template, s.key, rig.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
	ek, key := rig.Must(x509.MarshalPKIXPublicKey(s.ek)), rig.Must(x509.MarshalPKIXPublicKey(s.key))
	claimOf := func(cert, object, sealedKey, helper, old []byte) attest.ReturnClaim {
		return attest.ReturnClaim{
			Certificate: cert, Evidence: attest.Evidence{EKPublic: ek, KeyPublic: object, SealedKey: sealedKey}, Values: values, HelperPublic: helper, OldPublic: old,
		}
	}
	rig.Must(s.ChallengeReturn(claimOf(cert, sealed, key, bound, bound), s.now))
	f.Add(cert, sealed, key, bound, bound)
	f.Add(cert, bound, []byte{}, []byte{}, sealed)
	f.Fuzz(func(t *testing.T, cert, object, sealedKey, helper, old []byte) {
		claim := claimOf(cert, object, sealedKey, helper, old)
		challenge, err := s.ChallengeReturn(claim, s.now)
		if err != nil {
			denied(t, "claim", err, "")
		} else if _, has := challenge.Credentials[attest.HelperKey]; has != (len(sealedKey) > 0) {
			t.Errorf("it got the credentials %v", challenge.Credentials)
		}
		_, err = s.VerifyReturn(claim, attest.ReturnAnswer{Expires: challenge.Expires}, s.now)
		denied(t, "answer", err, "")
	})
}

func FuzzPCRValuesAndTheirDigestReadBack(f *testing.F) {
	f.Add(`{"7":"` + strings.Repeat("aB", 32) + `"}`)
	f.Add(`{"24":"` + strings.Repeat("00", 32) + `"}`)
	f.Add("sha256:" + strings.Repeat("ab", 32))
	f.Fuzz(func(t *testing.T, text string) {
		digest, err := attest.ParsePCRDigest(text)
		if values := (attest.PCRValues{}); json.Unmarshal([]byte(text), &values) == nil {
			if digest, err = values.Digest(); err == nil && len(values.Selection().List()) != len(values) {
				t.Errorf("%v has a value that its digest leaves out", values)
			}
		}
		if again := new(attest.PCRDigest); err == nil && (again.UnmarshalText([]byte(digest.String())) != nil || *again != digest) {
			t.Errorf("%s reads back as %s", digest, again)
		}
	})
}
