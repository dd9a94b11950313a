package pki_test

import (
	"crypto/x509"
	"testing"
	"time"

	"golang.org/x/crypto/ocsp"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig/forge"
)

func TestARevocationIsNeverDatedAfterTheStatusThatTellsOfIt(t *testing.T) {
	ca, serial, now := forge.Root(t, "ca"), pki.NewSerial(1), time.Now().Truncate(time.Second)
	issuer := pki.Issuer{Chain: pki.Chain{ca.Cert}, Key: ca.Key}
	for age, wantAge := range map[time.Duration]time.Duration{0: time.Hour, 5 * time.Hour: 6 * time.Hour, -5 * time.Hour: time.Hour} {
		signedList, err := issuer.SignCRL([]pki.Revocation{{Serial: serial, At: now.Add(-age)}}, 1, now)
		if err != nil {
			t.Fatal(err)
		}
		signedAnswer, err := issuer.SignOCSP(pki.OCSPRequest{Serial: serial}, now.Add(-age), now)
		if err != nil {
			t.Fatal(err)
		}
		list, err := x509.ParseRevocationList(signedList.DER)
		if err != nil {
			t.Fatal(err)
		}
		answer, err := ocsp.ParseResponse(signedAnswer.DER, ca.Cert)
		if err != nil {
			t.Fatal(err)
		}
		for _, date := range []time.Time{list.RevokedCertificateEntries[0].RevocationTime, answer.RevokedAt} {
			if now.Sub(date) != wantAge || date.After(list.ThisUpdate) || date.After(answer.ThisUpdate) {
				t.Errorf("revoked %s ago: dated %s in a status of %s", age, date, list.ThisUpdate)
			}
		}
	}
}
