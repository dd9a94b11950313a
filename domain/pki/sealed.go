package pki

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"strings"
)

// A sealed key's TPM is named in the subject's dnQualifier, so that serialNumber keeps meaning a key made inside.
var oidDNQualifier = asn1.ObjectIdentifier{2, 5, 4, 46}

const sealedPrefix = "tpm-sealed:"

func withChip(subject pkix.Name, profile ScoutProfile) pkix.Name {
	if profile.Sealed {
		subject.ExtraNames = []pkix.AttributeTypeAndValue{{Type: oidDNQualifier, Value: sealedPrefix + profile.Chip}}
	} else {
		subject.SerialNumber = profile.Chip
	}
	return subject
}

// SealingChip returns the hash, in hex, of the TPM that a certificate marks as only sealing its key. It is empty for
// any other certificate.
func SealingChip(cert *x509.Certificate) string { return qualifier(cert, sealedPrefix) }

// qualifier returns what follows the prefix in the subject's dnQualifier that has it.
func qualifier(cert *x509.Certificate, prefix string) string {
	for _, attribute := range cert.Subject.Names {
		value, _ := attribute.Value.(string)
		if rest, marked := strings.CutPrefix(value, prefix); marked && attribute.Type.Equal(oidDNQualifier) {
			return rest
		}
	}
	return ""
}
