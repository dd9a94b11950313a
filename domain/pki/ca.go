package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"time"

	"cyphers.example/scout/domain/span"
)

const (
	rootLife    = 20 * span.Year
	issuingLife = 5 * span.Year
)

// NewRoot makes a P-384 key and its self-signed certificate, which is for signing issuing CAs.
func NewRoot(now time.Time) (Issuer, error) {
	key, err := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	if err != nil {
		return Issuer{}, err
	}
	template := caTemplate("Scout Root CA", key.Public(), 1)
	template.NotBefore = Backdate(now, rootLife)
	template.NotAfter = template.NotBefore.Add(rootLife)
	cert, err := sign(template, template, key.Public(), key)
	if err != nil {
		return Issuer{}, err
	}
	return Issuer{Chain: Chain{cert}, Key: key}, nil
}

// IssueCA signs an issuing CA, which can sign no further CA, and returns its whole chain.
func (i Issuer) IssueCA(key crypto.PublicKey, now time.Time) (Chain, error) {
	template := caTemplate("Scout Issuing CA", key, 0)
	template.KeyUsage |= x509.KeyUsageDigitalSignature // it signs its own OCSP responses
	cert, err := i.issue(template, key, issuingLife, now)
	if err != nil {
		return nil, err
	}
	return append(Chain{cert}, i.Chain...), nil
}

// caTemplate puts part of the key's hash in the name, since other programs find an issuer,
// and its CRL, by name.
func caTemplate(name string, key crypto.PublicKey, pathLength int) *x509.Certificate {
	return &x509.Certificate{
		SerialNumber: NewSerial(0).Int(),
		Subject:      pkix.Name{CommonName: name + " " + KeyFingerprint(key).Hex()[:12]},
		KeyUsage:     x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:         true, MaxPathLen: pathLength, MaxPathLenZero: pathLength == 0,
	}
}
