// Package forge makes certificates without the product's own profiles, so that tests can
// play hostile peers and foreign PKIs.
package forge

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/url"
	"slices"
	"testing"
	"time"
)

// Holder is a certificate with its key.
type Holder struct {
	Cert *x509.Certificate
	Key  *ecdsa.PrivateKey
}

// Key makes a P-384 key.
func Key(t testing.TB) *ecdsa.PrivateKey {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	return key
}

// Root makes a self-signed CA.
func Root(t testing.TB, name string) Holder {
	t.Helper()
	return Holder{}.CA(t, name)
}

// CA makes a CA under this one, valid through this century.
func (h Holder) CA(t testing.TB, name string) Holder {
	t.Helper()
	return h.Issue(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	})
}

// Leaf makes a leaf with one URI and one usage. Each edit may change it before it is signed.
func (h Holder) Leaf(t testing.TB, uri string, usage x509.ExtKeyUsage, edits ...func(*x509.Certificate)) Holder {
	t.Helper()
	parsed, err := url.Parse(uri)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "leaf"}, URIs: []*url.URL{parsed},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{usage},
	}
	for _, edit := range edits {
		edit(template)
	}
	return h.Issue(t, template)
}

// Issue signs a template for a new key. The zero Holder has the key sign for itself.
func (h Holder) Issue(t testing.TB, template *x509.Certificate) Holder {
	t.Helper()
	if template.NotAfter.IsZero() {
		template.NotBefore, template.NotAfter = time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)
	}
	key := Key(t)
	if h.Cert == nil {
		h = Holder{template, key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, h.Cert, key.Public(), h.Key)
	if err != nil {
		t.Fatal(err)
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return Holder{cert, key}
}

// Crowded makes a self-signed client certificate with many names, each of three bytes as sent.
func Crowded(t testing.TB, uris, hosts int) tls.Certificate {
	t.Helper()
	made := Holder{}.Issue(t, &x509.Certificate{
		URIs: slices.Repeat([]*url.URL{{Path: "a"}}, uris), DNSNames: slices.Repeat([]string{"a"}, hosts),
	})
	return tls.Certificate{Certificate: [][]byte{made.Cert.Raw}, PrivateKey: made.Key, Leaf: made.Cert}
}
