package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"strings"

	"cyphers.example/scout/domain/fault"
)

// Request is all that the Hub takes from a CSR.
type Request struct {
	Name string
	Key  *ecdsa.PublicKey
}

// NewRequest makes a PEM CSR that holds a name and nothing else.
func NewRequest(name string, key crypto.Signer) ([]byte, error) {
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: name}}, key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}), nil
}

// ParseRequest reads a PEM CSR for a P-384 key, and checks that the key signed it.
func ParseRequest(content []byte) (Request, error) {
	const howTo = "make one with `openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-384`"
	refuse := func(format string, args ...any) error {
		return fault.Usage.Errorf(format, args...).Code(fault.Malformed).Hint(howTo)
	}
	for block := range blocks(content) {
		if !strings.HasSuffix(block.Type, "CERTIFICATE REQUEST") {
			continue
		}
		csr, err := x509.ParseCertificateRequest(block.Bytes)
		if err != nil {
			return Request{}, refuse("the CSR is damaged: %w", err)
		}
		key, ok := p384(csr.PublicKey)
		if !ok {
			return Request{}, refuse("the CSR's key is not P-384")
		}
		if err := csr.CheckSignature(); err != nil {
			return Request{}, refuse("the CSR is not signed by its key: %w", err)
		}
		return Request{Name: csr.Subject.CommonName, Key: key}, nil
	}
	return Request{}, refuse("no PEM certificate request found")
}

func p384(key crypto.PublicKey) (*ecdsa.PublicKey, bool) {
	point, ok := key.(*ecdsa.PublicKey)
	return point, ok && point.Curve == elliptic.P384()
}
