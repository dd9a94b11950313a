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
func SealingChip(cert *x509.Certificate) string {
	for _, attribute := range cert.Subject.Names {
		value, _ := attribute.Value.(string)
		if hash, marked := strings.CutPrefix(value, sealedPrefix); marked && attribute.Type.Equal(oidDNQualifier) {
			return hash
		}
	}
	return ""
}
