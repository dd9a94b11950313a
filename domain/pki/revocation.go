package pki

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"slices"
	"time"

	"golang.org/x/crypto/ocsp"

	"cyphers.example/scout/domain/fault"
)

// Verdict is what a staple or a CRL says of a certificate.
type Verdict int

// The verdicts. A staple or CRL that cannot be trusted gives Undetermined.
const (
	Undetermined Verdict = iota
	Good
	Revoked
)

// Revocation is one entry of a CRL.
type Revocation struct {
	Serial Serial
	At     time.Time
}

// StapleVerdict reads an OCSP response. It is trusted only if the CA itself signed it, it is
// about this certificate, and it is current.
func StapleVerdict(staple []byte, leaf, ca *x509.Certificate, now time.Time) Verdict {
	// The parser's own check would accept any certificate that the CA issued as a responder, a Scout's too.
	response, err := ocsp.ParseResponseForCert(staple, leaf, nil)
	if err != nil || response.CheckSignatureFrom(ca) != nil || !current(response.ThisUpdate, response.NextUpdate, now) {
		return Undetermined
	}
	switch response.Status {
	case ocsp.Good:
		return Good
	case ocsp.Revoked:
		return Revoked
	}
	return Undetermined
}

// CRL is a revocation list that a CA is known to have signed.
type CRL struct {
	issuer                 Fingerprint
	thisUpdate, nextUpdate time.Time
	revoked                []Serial
}

// ParseCRL reads a DER list and checks that the CA itself signed it.
func ParseCRL(der []byte, ca *x509.Certificate) (CRL, error) {
	list, err := x509.ParseRevocationList(der)
	if err != nil {
		return CRL{}, fault.Protocol.Errorf("the CRL is damaged: %w", err)
	}
	if err := list.CheckSignatureFrom(ca); err != nil {
		return CRL{}, fault.Trust.Errorf("the CRL is not signed by the pinned CA: %w", err)
	}
	// A critical extension narrows a list's scope, so a serial that it omits may still be revoked.
	if slices.ContainsFunc(list.Extensions, func(e pkix.Extension) bool { return e.Critical }) {
		return CRL{}, fault.Protocol.Errorf("the CRL is a partial or delta list")
	}
	crl := CRL{issuer: CertificateFingerprint(ca), thisUpdate: list.ThisUpdate, nextUpdate: list.NextUpdate}
	for _, entry := range list.RevokedCertificateEntries {
		crl.revoked = append(crl.revoked, serialFromInt(entry.SerialNumber))
	}
	return crl, nil
}

// Verdict looks up a certificate of the CA. Another CA's list, or one that is not current, gives Undetermined.
func (c CRL) Verdict(leaf, ca *x509.Certificate, now time.Time) Verdict {
	switch {
	case c.issuer != CertificateFingerprint(ca) || !current(c.thisUpdate, c.nextUpdate, now):
		return Undetermined
	case slices.Contains(c.revoked, SerialOf(leaf)):
		return Revoked
	}
	return Good
}

func current(thisUpdate, nextUpdate, now time.Time) bool {
	return !now.Before(thisUpdate) && now.Before(nextUpdate)
}
