package attest

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"errors"
	"fmt"
	"math/big"
	"strings"

	"cyphers.example/scout/domain/text"
)

// outline is the start of a certificate, which can be read even if package x509 refuses the whole.
type outline struct {
	Signed struct {
		Raw                                          asn1.RawContent
		Version                                      int `asn1:"optional,explicit,default:0,tag:0"`
		Serial, Algorithm, Issuer, Validity, Subject asn1.RawValue
	}
}

// ParseCertificate reads a TPM manufacturer's certificate. Some have a serial that is negative or has a needless
// leading zero, which package x509 refuses. The result keeps the original bytes, so those are what is verified.
func ParseCertificate(der []byte) (*x509.Certificate, error) {
	cert, err := x509.ParseCertificate(der)
	if err == nil {
		return cert, nil
	}
	var parts outline
	mended := bytes.Clone(der)
	if _, malformed := asn1.Unmarshal(mended, &parts); malformed != nil || len(parts.Signed.Serial.Bytes) == 0 {
		return nil, err
	}
	signed, serial := bytes.Clone(parts.Signed.Raw), new(big.Int).SetBytes(parts.Signed.Serial.Bytes)
	parts.Signed.Serial.Bytes[0] = 1 // this slice is part of mended
	if cert, err = x509.ParseCertificate(mended); err != nil {
		return nil, err
	}
	cert.Raw, cert.RawTBSCertificate, cert.SerialNumber = der, signed, serial
	return cert, nil
}

// ReadCertificates reads a manufacturer's file, which is PEM or one DER certificate. It returns the certificates
// that it can read, and an error that names each of the others.
func ReadCertificates(content []byte) (certs []*x509.Certificate, unreadable []error) {
	read := func(number int, der []byte, err error) {
		var cert *x509.Certificate
		if err == nil {
			cert, err = ParseCertificate(der)
		}
		if err != nil {
			unreadable = append(unreadable, fmt.Errorf("certificate %d%s cannot be read: %w", number, subjectOf(der), err))
			return
		}
		certs = append(certs, cert)
	}
	if bytes.HasPrefix(content, []byte{0x30, 0x82}) {
		var first asn1.RawValue
		_, err := asn1.Unmarshal(content, &first) // a copy of an NV index has padding after it
		read(1, first.FullBytes, err)
		return certs, unreadable
	}
	// Package pem would pass over a damaged block in silence.
	for i, block := range strings.Split(string(text.Decode(content)), "-----BEGIN CERTIFICATE-----")[1:] {
		body, _, ended := strings.Cut(block, "-----END CERTIFICATE-----")
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(body), ""))
		if !ended {
			err = errors.New("it has no END line")
		}
		read(i+1, der, err)
	}
	return certs, unreadable
}

// subjectOf returns the subject in brackets, if that much can be read.
func subjectOf(der []byte) string {
	var parts outline
	var subject pkix.RDNSequence
	if _, err := asn1.Unmarshal(der, &parts); err != nil {
		return ""
	}
	if _, err := asn1.Unmarshal(parts.Signed.Subject.FullBytes, &subject); err != nil {
		return ""
	}
	return fmt.Sprintf(" (%.200s)", text.Printable(subject.String()))
}
