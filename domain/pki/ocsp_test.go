package pki_test

import (
	"crypto/x509"
	"encoding/asn1"
	"math/big"
	"slices"
	"testing"
	"time"

	"golang.org/x/crypto/ocsp"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

// askAbout repeats one certificate in a request.
func askAbout(cert, ca *x509.Certificate, times int) []byte {
	var request struct {
		TBS struct{ List []asn1.RawValue }
	}
	rig.Must(asn1.Unmarshal(rig.Must(ocsp.CreateRequest(cert, ca, nil)), &request))
	request.TBS.List = slices.Repeat(request.TBS.List, times)
	return rig.Must(asn1.Marshal(request))
}

func TestAnOCSPRequestIsBounded(t *testing.T) {
	ca := forge.Root(t, "ca").Cert
	if entries, err := pki.ParseOCSPEntries(askAbout(ca, ca, 16), ca); err != nil || len(entries) != 16 {
		t.Errorf("got %d of 16 entries, %v", len(entries), err)
	}
	for name, request := range map[string][]byte{
		"no certificate":  askAbout(ca, ca, 0),
		"17 certificates": askAbout(ca, ca, 17),
		"a huge serial":   askAbout(&x509.Certificate{SerialNumber: new(big.Int).Lsh(big.NewInt(1), 2000)}, ca, 2),
		"data after it":   append(askAbout(ca, ca, 1), 0),
	} {
		if _, err := pki.ParseOCSPEntries(request, ca); fault.CodeOf(err) != fault.Malformed {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestSeveralEntriesAreNotAnsweredWithABadSignature(t *testing.T) {
	ca := forge.Root(t, "ca").Cert
	faulty := pki.Issuer{Chain: pki.Chain{ca}, Key: forge.Key(t)}
	if _, err := faulty.SignOCSPEntries(rig.Must(pki.ParseOCSPEntries(askAbout(ca, ca, 2), ca)), time.Now()); err == nil {
		t.Error("it was signed")
	}
}

func FuzzOCSPEntries(f *testing.F) {
	root := forge.Root(f, "ca")
	f.Add(askAbout(root.Cert, root.Cert, 1))
	f.Add(askAbout(root.Cert, root.Cert, 3))
	f.Fuzz(func(t *testing.T, der []byte) {
		entries, err := pki.ParseOCSPEntries(der, root.Cert)
		if err != nil {
			if fault.KindOf(err) != fault.Usage {
				t.Errorf("bad input gave %v", err)
			}
			return
		}
		status, err := pki.Issuer{Chain: pki.Chain{root.Cert}, Key: root.Key}.SignOCSPEntries(entries, time.Now())
		if err != nil || len(status.DER) > 5000 {
			t.Errorf("the response has %d bytes, %v", len(status.DER), err)
		}
		if pki.StapleVerdict(status.DER, root.Cert, root.Cert, time.Now()) != pki.Undetermined {
			t.Error("a certificate that nobody looked up has a verdict")
		}
	})
}
