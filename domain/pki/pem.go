package pki

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"iter"
	"strings"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

// blocks yields each PEM block, whatever the line ends and the text around them.
func blocks(content []byte) iter.Seq[*pem.Block] {
	return func(yield func(*pem.Block) bool) {
		rest := make([]byte, 0, len(content)+1)
		for line := range bytes.FieldsFuncSeq(text.Decode(content), func(r rune) bool { return r == '\r' || r == '\n' }) {
			rest = append(append(rest, bytes.TrimLeft(line, " \t\ufeff")...), '\n') // YAML and mail clients indent, and joined files keep their BOMs
		}
		for {
			var block *pem.Block
			if block, rest = pem.Decode(rest); block == nil || !yield(block) {
				return
			}
		}
	}
}

// ParseCertificates reads every certificate in PEM text. There must be at least one.
func ParseCertificates(content []byte) ([]*x509.Certificate, error) {
	var certs []*x509.Certificate
	for block := range blocks(content) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fault.Usage.Errorf("certificate %d is damaged: %w", len(certs)+1, err)
		}
		certs = append(certs, cert)
	}
	// pem.Decode silently skips a broken block, which would shorten a chain.
	if bytes.Count(text.Decode(content), []byte("-----BEGIN CERTIFICATE-----")) > len(certs) {
		return nil, fault.Usage.Errorf("a certificate is cut short or damaged").
			Hint("copy it again, from its BEGIN line to its END line")
	}
	if len(certs) == 0 {
		return nil, fault.Usage.Errorf("no PEM certificate found").
			Hint("it starts with -----BEGIN CERTIFICATE-----; convert DER with `openssl x509 -inform der`")
	}
	return certs, nil
}

// EncodeCertificates writes certificates as PEM, in the order given.
func EncodeCertificates(certs ...*x509.Certificate) []byte {
	var out []byte
	for _, cert := range certs {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})...)
	}
	return out
}

// ParsePrivateKey reads the first private key in PEM text: PKCS#8, SEC 1 or PKCS#1.
func ParsePrivateKey(content []byte) (crypto.Signer, error) {
	for block := range blocks(content) {
		var key crypto.PrivateKey
		var err error
		switch {
		case block.Type == "ENCRYPTED PRIVATE KEY" || strings.Contains(block.Headers["Proc-Type"], "ENCRYPTED"):
			return nil, fault.Usage.Errorf("the private key is encrypted").Hint("decrypt it with `openssl pkey -in FILE`")
		case block.Type == "PRIVATE KEY":
			key, err = x509.ParsePKCS8PrivateKey(block.Bytes)
		case block.Type == "EC PRIVATE KEY":
			key, err = x509.ParseECPrivateKey(block.Bytes)
		case block.Type == "RSA PRIVATE KEY":
			key, err = x509.ParsePKCS1PrivateKey(block.Bytes)
		default:
			continue
		}
		if err != nil {
			return nil, fault.Usage.Errorf("the private key is damaged: %w", err)
		}
		signer, ok := key.(crypto.Signer)
		if !ok {
			return nil, fault.Usage.Errorf("a %T cannot sign", key).Hint("use an ECDSA or RSA key")
		}
		return signer, nil
	}
	return nil, fault.Usage.Errorf("no PEM private key found").Hint("give a PKCS#8, SEC 1 or PKCS#1 key in PEM form")
}

// EncodePrivateKey writes a key as PKCS#8 PEM.
func EncodePrivateKey(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
}

// ParsePublicKey reads the first PEM public key.
func ParsePublicKey(content []byte) (crypto.PublicKey, error) {
	for block := range blocks(content) {
		if block.Type == "PUBLIC KEY" {
			key, err := x509.ParsePKIXPublicKey(block.Bytes)
			if err != nil {
				return nil, fault.Usage.Errorf("the public key is damaged: %w", err)
			}
			return key, nil
		}
	}
	return nil, fault.Usage.Errorf("no PEM public key found")
}

// EncodePublicKey writes a key as SubjectPublicKeyInfo PEM.
func EncodePublicKey(key crypto.PublicKey) ([]byte, error) {
	der, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}), nil
}

// SameKey reports whether two public keys are equal.
func SameKey(a, b crypto.PublicKey) bool {
	key, ok := a.(interface{ Equal(crypto.PublicKey) bool })
	return ok && key.Equal(b)
}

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
func ParseRequest(content []byte) (Request, error) { return parseRequest(content, elliptic.P384()) }

// RequestedKey is ParseRequest for a key on any one curve, and returns only that key.
func RequestedKey(content []byte, curve elliptic.Curve) (*ecdsa.PublicKey, error) {
	request, err := parseRequest(content, curve)
	return request.Key, err
}

func parseRequest(content []byte, curve elliptic.Curve) (Request, error) {
	const howTo = "make one with `openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:%s`"
	refuse := func(format string, args ...any) error {
		return fault.Usage.Errorf(format, args...).Code(fault.Malformed).Hint(howTo, curve.Params().Name)
	}
	for block := range blocks(content) {
		if !strings.HasSuffix(block.Type, "CERTIFICATE REQUEST") {
			continue
		}
		csr, err := x509.ParseCertificateRequest(block.Bytes)
		if err != nil {
			return Request{}, refuse("the CSR is damaged: %w", err)
		}
		key, ok := csr.PublicKey.(*ecdsa.PublicKey)
		if !ok || key.Curve != curve {
			return Request{}, refuse("the CSR's key is not %s", curve.Params().Name)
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
