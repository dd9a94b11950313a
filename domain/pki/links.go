package pki

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"math/big"
	"slices"
)

// Package x509 finds an issuer by its signature. OpenSSL goes by names and key identifiers, and takes
// a certificate that names itself by both for a root.

var (
	oidKeyUsage       = asn1.ObjectIdentifier{2, 5, 29, 15}
	oidAuthorityKeyID = asn1.ObjectIdentifier{2, 5, 29, 35}
)

func extensionOf(cert *x509.Certificate, id asn1.ObjectIdentifier) (value []byte, found bool) {
	at := slices.IndexFunc(cert.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(id) })
	if at < 0 {
		return nil, false
	}
	return cert.Extensions[at].Value, true
}

func sameName(a, b []byte) bool { return slices.Equal(relativeNames(a), relativeNames(b)) }

// mayName reports whether a certificate's authority key identifier, if it has one, fits the parent.
func mayName(cert, parent *x509.Certificate) bool {
	var id struct {
		Key    []byte          `asn1:"optional,tag:0"`
		Issuer []asn1.RawValue `asn1:"optional,tag:1"`
		Serial *big.Int        `asn1:"optional,tag:2"`
	}
	if value, found := extensionOf(cert, oidAuthorityKeyID); found {
		if _, err := asn1.Unmarshal(value, &id); err != nil {
			return false
		}
	}
	named := slices.IndexFunc(id.Issuer, func(name asn1.RawValue) bool { return name.Tag == tagDirectory })
	return (len(id.Key) == 0 || len(parent.SubjectKeyId) == 0 || bytes.Equal(id.Key, parent.SubjectKeyId)) &&
		(id.Serial == nil || id.Serial.Cmp(parent.SerialNumber) == 0) &&
		(named < 0 || sameName(id.Issuer[named].Bytes, parent.RawIssuer))
}

// checkLinks fails if OpenSSL would end the chain elsewhere than at its root, or let a CA in it sign nothing.
func (c Chain) checkLinks() error {
	for _, cert := range c {
		_, limited := extensionOf(cert, oidKeyUsage)
		switch root, looksLikeRoot := selfSigned(cert), sameName(cert.RawSubject, cert.RawIssuer) && mayName(cert, cert); {
		case root && !looksLikeRoot:
			return unusable(cert, "is a root whose authority key identifier names another certificate, so OpenSSL would look for that one").
				Hint(reissue + "authorityKeyIdentifier=keyid, or none")
		case !root && looksLikeRoot:
			return unusable(cert, "has its issuer's name and no key identifier to tell them apart, so OpenSSL would take it for self-signed").
				Hint(reissue + "a name of its own, or authorityKeyIdentifier=keyid")
		case limited && cert.KeyUsage == 0: // package x509 takes that for no limit
			return unusable(cert, "lacks the key usage keyCertSign").Hint(reissue + "keyUsage=critical,keyCertSign,cRLSign")
		}
	}
	return nil
}

// tellApart gives key identifiers to a leaf that has its CA's name, and would pass for self-signed without them.
func (c Chain) tellApart(template *x509.Certificate, key crypto.PublicKey) {
	subject, _ := asn1.Marshal(template.Subject.ToRDNSequence()) // signing reports the same error
	if sameName(subject, c.CA().RawSubject) {
		id := KeyFingerprint(key).sum
		template.SubjectKeyId, template.AuthorityKeyId = id[:keyIDSize], c.CA().SubjectKeyId
	}
}
