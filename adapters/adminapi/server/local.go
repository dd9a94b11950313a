package server

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"time"

	"cyphers.example/scout/domain/pki"
)

// WithLocal adds a certificate that only this process holds, served to clients that name the
// returned pin. It keeps local commands working with an expired CA, a missing HSM or a wrong clock.
func (c Certificates) WithLocal() (Certificates, pki.Fingerprint, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, pki.Fingerprint{}, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Scout Hub, local"},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, pki.Fingerprint{}, err
	}
	local, pin := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, pki.CertificateFingerprint(&x509.Certificate{Raw: der})
	return func(named pki.Fingerprint) (*tls.Certificate, error) {
		if named == pin {
			return local, nil
		}
		return c(named)
	}, pin, nil
}
