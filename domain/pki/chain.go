package pki

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"slices"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
)

// Chain is an issuing CA, then each certificate that issued the one before it.
type Chain []*x509.Certificate

// BuildChain starts at a CA and adds only those of the others that really issued it.
func BuildChain(ca *x509.Certificate, others []*x509.Certificate) Chain {
	chain := Chain{ca}
	for last := ca; ; {
		next := slices.IndexFunc(others, func(other *x509.Certificate) bool {
			return !slices.ContainsFunc(chain, other.Equal) && issuedBy(last, other)
		})
		if next < 0 || issuedBy(last, last) {
			return chain
		}
		last = others[next]
		chain = append(chain, last)
	}
}

// ChainFor orders certificates, given in any order, into the chain of the one that holds a key.
func ChainFor(key crypto.PublicKey, certs []*x509.Certificate) (Chain, error) {
	ca := slices.IndexFunc(certs, func(cert *x509.Certificate) bool { return SameKey(cert.PublicKey, key) })
	if ca < 0 {
		return nil, fault.Usage.Errorf("the key does not match any certificate given").
			Hint("give the key and the certificate that belong together")
	}
	return BuildChain(certs[ca], certs), nil
}

// CA returns the issuing CA.
func (c Chain) CA() *x509.Certificate { return c[0] }

// Pin returns the issuing CA's fingerprint.
func (c Chain) Pin() Fingerprint { return CertificateFingerprint(c.CA()) }

// NotAfter is the earliest expiry in the chain.
func (c Chain) NotAfter() time.Time {
	return slices.MinFunc(c, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
}

// MarshalText writes the chain as PEM.
func (c Chain) MarshalText() ([]byte, error) { return EncodeCertificates(c...), nil }

// UnmarshalText reads what MarshalText wrote.
func (c *Chain) UnmarshalText(text []byte) (err error) {
	*c, err = ParseCertificates(text)
	return err
}

// ValidityOf returns a certificate's validity period.
func ValidityOf(cert *x509.Certificate) identity.Validity {
	return identity.Validity{NotBefore: cert.NotBefore, NotAfter: cert.NotAfter}
}

func issuedBy(cert, issuer *x509.Certificate) bool {
	return bytes.Equal(cert.RawIssuer, issuer.RawSubject) && cert.CheckSignatureFrom(issuer) == nil
}
