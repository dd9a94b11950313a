package pki

import (
	"crypto/x509"
	"encoding/pem"
	"slices"
	"time"

	"cyphers.example/scout/domain/span"
)

// CRLHeader is what a CRL says of itself. Number is 0 if it has none, or one that no Hub would give.
type CRLHeader struct {
	Number                 int64
	ThisUpdate, NextUpdate time.Time
}

// Header returns the list's number and dates.
func (c CRL) Header() CRLHeader { return CRLHeader{c.number, c.thisUpdate, c.nextUpdate} }

// Current reports whether a verifier would use the list.
func (h CRLHeader) Current(now time.Time) bool { return current(h.ThisUpdate, h.NextUpdate, now) }

// EncodeCRL turns a DER list into PEM.
func EncodeCRL(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: der})
}

// CRLLacks reports whether a DER list is damaged, or omits a revocation.
func CRLLacks(der []byte, revoked []Revocation) bool {
	parsed, err := x509.ParseRevocationList(der)
	if err != nil {
		return true
	}
	listed := make(map[string]bool, len(parsed.RevokedCertificateEntries))
	for _, entry := range parsed.RevokedCertificateEntries {
		listed[string(entry.SerialNumber.Bytes())] = true
	}
	return slices.ContainsFunc(revoked, func(r Revocation) bool { return !listed[string(r.Serial.Int().Bytes())] })
}

// CRLLead is how long a list for offline use is served, and how long hosts then have to fetch the next one. A list lasts
// for both on top of the longest life, so it outlasts every certificate that a host got while it held that list.
func CRLLead(longest time.Duration) time.Duration { return min(max(longest/3, time.Hour), span.Day) }
