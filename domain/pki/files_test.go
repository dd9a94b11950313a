package pki_test

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

func FuzzHandedOverFiles(f *testing.F) {
	root := forge.Root(f, "root")
	tagged := func(content []byte) asn1.RawValue {
		return asn1.RawValue{Class: asn1.ClassContextSpecific, IsCompound: true, Bytes: content}
	}
	signed := rig.Must(asn1.Marshal([]any{1, []int{}, []int{}, tagged(root.Cert.Raw)}))
	pkcs7 := rig.Must(asn1.Marshal([]any{asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 7, 2}, tagged(signed)}))
	for _, seed := range [][]byte{
		pkcs7, root.Cert.Raw, root.Cert.Raw[:50], pki.EncodeCertificates(root.Cert),
		rig.Must(x509.MarshalPKCS8PrivateKey(root.Key)), base64.StdEncoding.AppendEncode(nil, pkcs7),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		certs, certErr := pki.ReadCertificates("file", content)
		_, keyErr := pki.ReadKeyFile("file", content)
		for _, err := range []error{certErr, keyErr} {
			if err != nil && (fault.KindOf(err) != fault.Usage || fault.HintOf(err) == "") {
				t.Errorf("bad input gave %v", err)
			}
		}
		if certErr == nil {
			// A chain is stored as PEM, and must open again.
			if again, err := pki.ParseCertificates(pki.EncodeCertificates(certs...)); err != nil || len(again) != len(certs) {
				t.Errorf("%d certificates were read back as %d, %v", len(certs), len(again), err)
			}
			_, _ = pki.BestChain(certs[0].PublicKey, certs, time.Now())
		}
	})
}

func TestTheSearchForAChainIsBounded(t *testing.T) {
	var holders []forge.Holder
	for i := range 8 {
		holders = append(holders, forge.Root(t, fmt.Sprint("root ", i)))
	}
	var certs []*x509.Certificate
	for _, subject := range holders {
		for _, issuer := range holders {
			template := &x509.Certificate{Subject: pkix.Name{CommonName: subject.Cert.Subject.CommonName}, IsCA: true, BasicConstraintsValid: true}
			certs = append(certs, rig.Must(x509.ParseCertificate(rig.Must(x509.CreateCertificate(rand.Reader, template, issuer.Cert, subject.Key.Public(), issuer.Key)))))
		}
	}
	if _, err := pki.BestChain(holders[0].Key.Public(), certs, time.Now()); err == nil || !strings.Contains(err.Error(), "too many paths") {
		t.Errorf("got %v", err)
	}
}

func TestAHostTellsAnExpiredCAFromAWrongClock(t *testing.T) {
	root := rig.Must(pki.NewRoot(time.Now()))
	end := root.Chain.NotAfter()
	for blamed, issuedAt := range map[string]time.Time{"CA expired": end.Add(-span.Day), "clock": time.Now()} {
		leaf := rig.Must(root.IssueHub(spiffeid.RequireTrustDomainFromString("td"), []string{"hub"}, forge.Key(t).Public(), issuedAt))
		err := pki.VerifyHub([]*x509.Certificate{leaf, root.Chain.CA()}, root.Chain.Pin(), end.Add(span.Day))
		if fault.CodeOf(err) != fault.NotCurrent || !strings.Contains(err.Error(), blamed) {
			t.Errorf("got %v, want it to name the %s", err, blamed)
		}
	}
}
