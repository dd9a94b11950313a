package pki_test

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"math/big"
	"testing"
	"time"

	"golang.org/x/crypto/ocsp"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig/forge"
)

func TestAStapleCountsOnlyIfCurrentOwnAndFromTheCAItself(t *testing.T) {
	now := time.Now()
	ca, foreign := forge.Root(t, "ca"), forge.Root(t, "ca")
	hub := ca.Leaf(t, hubName, x509.ExtKeyUsageServerAuth)
	scout := ca.Leaf(t, "spiffe://scout.internal/agent/default/a", x509.ExtKeyUsageClientAuth)
	for name, c := range map[string]struct {
		signer forge.Holder
		edit   func(*ocsp.Response)
		want   pki.Verdict
	}{
		"good":                 {ca, func(*ocsp.Response) {}, pki.Good},
		"revoked":              {ca, func(r *ocsp.Response) { r.Status, r.RevokedAt = ocsp.Revoked, now }, pki.Revoked},
		"unknown":              {ca, func(r *ocsp.Response) { r.Status = ocsp.Unknown }, pki.Undetermined},
		"stale":                {ca, func(r *ocsp.Response) { r.NextUpdate = now.Add(-time.Minute) }, pki.Undetermined},
		"from the future":      {ca, func(r *ocsp.Response) { r.ThisUpdate = now.Add(time.Minute) }, pki.Undetermined},
		"without an end":       {ca, func(r *ocsp.Response) { r.NextUpdate = time.Time{} }, pki.Undetermined},
		"about another":        {ca, func(r *ocsp.Response) { r.SerialNumber = scout.Cert.SerialNumber }, pki.Undetermined},
		"from another CA":      {foreign, func(*ocsp.Response) {}, pki.Undetermined},
		"signed by a Scout":    {scout, func(r *ocsp.Response) { r.Certificate = scout.Cert }, pki.Undetermined},
		"signed by the server": {hub, func(r *ocsp.Response) { r.Certificate = hub.Cert }, pki.Undetermined},
	} {
		template := ocsp.Response{SerialNumber: hub.Cert.SerialNumber, ThisUpdate: now.Add(-time.Hour), NextUpdate: now.Add(time.Hour)}
		c.edit(&template)
		staple, err := ocsp.CreateResponse(ca.Cert, c.signer.Cert, template, c.signer.Key)
		if err != nil {
			t.Fatal(err)
		}
		if got := pki.StapleVerdict(staple, hub.Cert, ca.Cert, now); got != c.want {
			t.Errorf("%s: verdict %d, want %d", name, got, c.want)
		}
	}
}

func TestACRLCountsOnlyIfCurrentAndFromTheCAItself(t *testing.T) {
	now := time.Now()
	ca, foreign := forge.Root(t, "ca"), forge.Root(t, "ca")
	good, revoked := ca.Leaf(t, hubName, x509.ExtKeyUsageServerAuth), ca.Leaf(t, hubName, x509.ExtKeyUsageServerAuth)
	der, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number: big.NewInt(1), ThisUpdate: now.Add(-time.Hour), NextUpdate: now.Add(time.Hour),
		RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: revoked.Cert.SerialNumber, RevocationTime: now}},
	}, ca.Cert, ca.Key)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := pki.ParseCRL(der, foreign.Cert); err == nil {
		t.Error("the list passed as another CA's")
	}
	crl, err := pki.ParseCRL(der, ca.Cert)
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct{ got, want pki.Verdict }{
		"not listed":      {crl.Verdict(good.Cert, ca.Cert, now), pki.Good},
		"listed":          {crl.Verdict(revoked.Cert, ca.Cert, now), pki.Revoked},
		"stale":           {crl.Verdict(good.Cert, ca.Cert, now.Add(2*time.Hour)), pki.Undetermined},
		"from the future": {crl.Verdict(good.Cert, ca.Cert, now.Add(-2*time.Hour)), pki.Undetermined},
		"after a new pin": {crl.Verdict(good.Cert, foreign.Cert, now), pki.Undetermined},
	} {
		if c.got != c.want {
			t.Errorf("%s: verdict %d, want %d", name, c.got, c.want)
		}
	}
}

func TestADeltaCRLDoesNotCount(t *testing.T) {
	ca := forge.Root(t, "ca")
	der, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number: big.NewInt(2), ThisUpdate: time.Now(), NextUpdate: time.Now().Add(time.Hour),
		ExtraExtensions: []pkix.Extension{{Id: []int{2, 5, 29, 27}, Critical: true, Value: []byte{2, 1, 1}}},
	}, ca.Cert, ca.Key)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := pki.ParseCRL(der, ca.Cert); err == nil {
		t.Error("it passed as a complete list")
	}
}
