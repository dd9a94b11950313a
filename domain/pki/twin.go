package pki

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"math/big"

	"cyphers.example/scout/domain/fault"
)

// Twin signs the issuing CA's self-signed twin: the same subject and key, path length 0, and the name
// constraints of the whole chain. A server that trusts it accepts the CA's leaves, and no sibling CA's.
//
// Its content depends only on the chain. So does its signature, unless a device makes that, so
// compare twins by RawTBSCertificate.
func (i Issuer) Twin() (*x509.Certificate, error) {
	ca := i.Chain.CA()
	constraints, err := i.Chain.nameConstraints()
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(EncodeCertificates(i.Chain...))
	template := &x509.Certificate{
		SerialNumber: new(big.Int).SetBytes(sum[:16]),
		RawSubject:   ca.RawSubject, SubjectKeyId: ca.SubjectKeyId,
		NotBefore: ca.NotBefore, NotAfter: i.Chain.NotAfter(),
		KeyUsage: ca.KeyUsage, ExtKeyUsage: ca.ExtKeyUsage, UnknownExtKeyUsage: ca.UnknownExtKeyUsage,
		BasicConstraintsValid: true, IsCA: true, MaxPathLenZero: true,
		ExtraExtensions: constraints,
	}
	// With no source of randomness, a key in memory signs as RFC 6979 says.
	der, err := x509.CreateCertificate(nil, template, template, ca.PublicKey, i.Key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// CheckTwin fails unless a CA's own key signed the certificate as its twin.
func CheckTwin(twin, ca *x509.Certificate) error {
	if !bytes.Equal(twin.RawSubject, ca.RawSubject) || !SameKey(twin.PublicKey, ca.PublicKey) ||
		!twin.IsCA || !twin.MaxPathLenZero || !issuedBy(twin, ca) {
		return fault.Trust.Errorf("the certificate is not a self-signed twin of the CA %s", CertificateFingerprint(ca))
	}
	return nil
}
