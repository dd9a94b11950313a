package pki

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"slices"
	"strings"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

// The DER of the object identifiers by which files are recognized. They are searched for and not parsed,
// since Windows and Java also write BER, which package asn1 does not read.
const (
	derPKCS7      = "\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07"
	derSignedData = derPKCS7 + "\x02"
	derPKCS5      = "\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x05"
	derPKCS12PBE  = "\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x01"
	derRC2        = derPKCS12PBE + "\x06"
	derPrimeField = "\x06\x07\x2a\x86\x48\xce\x3d\x01\x01" // opens explicit curve parameters
)

// ReadCertificates reads a file as a PKI team hands it over: certificates or PKCS#7, as PEM, DER or bare base64.
// Where a command can convert the file, the error's hint has it, with the file's name.
func ReadCertificates(name string, content []byte) ([]*x509.Certificate, error) {
	if err := checkNotPacked(content); err != nil {
		return nil, err
	}
	if der := binaryForm(content); der != nil {
		return certificatesIn(name, der, content)
	}
	var certs []*x509.Certificate
	var read int
	var others []string
	for block := range blocks(content) {
		if !strings.HasSuffix(block.Type, "CERTIFICATE") && !strings.HasPrefix(block.Type, "PKCS") && block.Type != "CMS" {
			others = append(others, block.Type)
			continue
		}
		if block.Type == "TRUSTED CERTIFICATE" { // OpenSSL's trust settings follow the certificate
			block.Bytes = firstValue(block.Bytes)
		}
		more, err := certificatesIn(name, block.Bytes, content)
		if err != nil {
			return nil, err
		}
		certs, read = append(certs, more...), read+1
	}
	// pem.Decode silently skips a broken block, which would shorten a chain.
	begun, ended := bytes.Count(text.Decode(content), []byte("-----BEGIN ")), bytes.Count(text.Decode(content), []byte("-----END "))
	switch {
	case max(begun, ended) > read+len(others):
		return nil, fault.Usage.Errorf("a PEM block is cut short or damaged").Hint("copy it again, from its BEGIN line to its END line, with its line breaks")
	case len(certs) > 0:
		return certs, nil
	case len(others) > 0:
		return nil, errNoCertificate(pemKind(others[0]))
	case len(bytes.TrimSpace(text.Decode(content))) == 0:
		return nil, errNoCertificate("empty")
	}
	return nil, errNoCertificate("neither PEM nor DER")
}

func errNoCertificate(what string) error {
	return fault.Usage.Errorf("no certificate found: the file is %s", what).Hint("give the signed certificate and its chain, as PEM, DER or PKCS#7")
}

// binaryForm returns the ASN.1 in a file that is DER, BER or bare base64, and nil for any other.
func binaryForm(content []byte) []byte {
	isSequence := func(b []byte) bool {
		const sequence = 0x30
		return len(b) > 2 && b[0] == sequence && (b[1] >= 0x80 || b[2] == asn1.TagInteger || b[2] == sequence && int(b[1]) == len(b)-2)
	}
	if isSequence(content) {
		return content
	}
	decoded, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(string(text.Decode(content))), ""))
	if err != nil || !isSequence(decoded) {
		return nil
	}
	return decoded
}

// firstValue returns the first ASN.1 value, or all that is there if that is cut short.
func firstValue(der []byte) []byte {
	var value asn1.RawValue
	if _, err := asn1.Unmarshal(der, &value); err != nil {
		return der
	}
	return value.FullBytes
}

// opensWith reports whether a sequence has the pattern in or near its first element.
func opensWith(der []byte, pattern string) bool {
	return bytes.Contains(der[:min(len(der), 28)], []byte(pattern))
}

func isPKCS12(der []byte) bool { return opensWith(der, "\x02\x01\x03\x30") && opensWith(der, derPKCS7) }

func isEncryptedKey(der []byte) bool { return opensWith(der, derPKCS5) || opensWith(der, derPKCS12PBE) }

func certificatesIn(name string, der, content []byte) (certs []*x509.Certificate, err error) {
	switch {
	case isPKCS12(der):
		return nil, errPKCS12(name, der, content)
	case isEncryptedKey(der) || keyAsPEM(der) != nil:
		return nil, errNoCertificate("a private key")
	case opensWith(der, derSignedData):
		list, ok := pkcs7Certificates(der)
		if !ok {
			return nil, errPKCS7(name, der, content)
		}
		der = list
	}
	if kind := otherDERKind(der); kind != "" {
		return nil, errNoCertificate(kind)
	}
	for len(bytes.TrimSpace(der)) > 0 {
		one := firstValue(der)
		cert, err := x509.ParseCertificate(one)
		if err != nil {
			return nil, errUnreadable(one, err)
		}
		certs, der = append(certs, cert), der[len(one):]
	}
	if len(certs) == 0 {
		return nil, errNoCertificate("an empty list")
	}
	return certs, nil
}

// pkcs7Certificates returns the certificates of a SignedData, one after the other.
func pkcs7Certificates(der []byte) ([]byte, bool) {
	var info struct {
		Type   asn1.ObjectIdentifier
		Signed struct {
			Version          int
			Digests, Content asn1.RawValue
			Certificates     asn1.RawValue `asn1:"optional,tag:0"`
		} `asn1:"explicit,tag:0"`
	}
	rest, err := asn1.Unmarshal(der, &info)
	return info.Signed.Certificates.Bytes, err == nil && len(bytes.TrimSpace(rest)) == 0
}

// ReadKeyFile returns a key file in a form that a key store opens: DER becomes PEM, and a reference to
// hardware stays as it is. Where a command can convert the file, the error's hint has it.
func ReadKeyFile(name string, content []byte) ([]byte, error) {
	const encrypted = "the private key is encrypted"
	if err := checkNotPacked(content); err != nil {
		return nil, err
	}
	if der := binaryForm(content); der != nil {
		switch key := keyAsPEM(der); {
		case key != nil:
			return key, nil
		case isPKCS12(der):
			return nil, errPKCS12(name, der, content)
		case isEncryptedKey(der):
			return nil, convertible(encrypted, "pkcs8 -inform der", name, toDER(content)).withHint("decrypt")
		}
		if _, err := certificatesIn(name, der, content); err == nil {
			return nil, errNoKey("a certificate")
		}
		return nil, errNoKey(cmp.Or(otherDERKind(der), "DER, but no key that the Hub can read"))
	}
	var other string
	for block := range blocks(content) {
		switch {
		case block.Type == "ENCRYPTED PRIVATE KEY" || strings.Contains(block.Headers["Proc-Type"], "ENCRYPTED"):
			return nil, convertible(encrypted, "pkey", name, toPEM(content)).withHint("decrypt")
		case slices.Contains([]string{"PRIVATE KEY", "EC PRIVATE KEY"}, block.Type) && keyAsPEM(block.Bytes) == nil && bytes.Contains(block.Bytes, []byte(derPrimeField)):
			return nil, convertible("the private key spells out its curve, where it must name it",
				"pkey -ec_param_enc named_curve", name, toPEM(content)).withHint("convert")
		case strings.HasSuffix(block.Type, "PRIVATE KEY") && block.Type != "OPENSSH PRIVATE KEY":
			return content, nil
		case isPKCS12(block.Bytes):
			return nil, errPKCS12(name, block.Bytes, content)
		}
		other = cmp.Or(other, block.Type)
	}
	// A key that is cut short yields no block, and the key store says so.
	if other != "" && (other == "OPENSSH PRIVATE KEY" || !HoldsPrivateKey(content)) {
		return nil, errNoKey(pemKind(other))
	}
	return content, nil
}

// HoldsPrivateKey reports whether a PEM file has a private key, or a part of one, among its blocks.
func HoldsPrivateKey(content []byte) bool {
	return bytes.Contains(text.Decode(content), []byte("PRIVATE KEY-----"))
}

func errNoKey(what string) error {
	return fault.Usage.Errorf("no private key found: the file is %s", what).Hint("give the certificate's private key: P-384, P-256 or RSA, as PEM or DER")
}

// keyAsPEM is nil unless the DER is a PKCS#8, SEC 1 or PKCS#1 key.
func keyAsPEM(der []byte) []byte {
	for _, label := range []string{"PRIVATE KEY", "EC PRIVATE KEY", "RSA PRIVATE KEY"} {
		encoded := pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der})
		if _, err := ParsePrivateKey(encoded); err == nil {
			return encoded
		}
	}
	return nil
}
