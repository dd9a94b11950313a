package pki

import (
	"crypto/x509"
	"time"
)

// Question is the former name of OCSPRequest.
//
// Deprecated: Use OCSPRequest.
//
//go:fix inline
type Question = OCSPRequest

// ParseQuestion reads the first of a CA's certificates in an OCSP request.
//
// Deprecated: Use ParseOCSPEntries.
func ParseQuestion(der []byte, ca *x509.Certificate) (OCSPRequest, error) {
	entries, err := ParseOCSPEntries(der, ca)
	for _, entry := range entries {
		if entry.Hash != 0 {
			return entry.OCSPRequest, nil
		}
	}
	return OCSPRequest{}, err
}

// SignAnswer is the former name of SignOCSP.
//
// Deprecated: Use SignOCSP.
//
//go:fix inline
func (i Issuer) SignAnswer(request OCSPRequest, revokedAt, now time.Time) (Status, error) {
	return i.SignOCSP(request, revokedAt, now)
}

// JudgeStaple is the former name of StapleVerdict.
//
// Deprecated: Use StapleVerdict.
//
//go:fix inline
func JudgeStaple(staple []byte, leaf, ca *x509.Certificate, now time.Time) Verdict {
	return StapleVerdict(staple, leaf, ca, now)
}

// Judge is the former name of Verdict.
//
// Deprecated: Use Verdict.
//
//go:fix inline
func (c CRL) Judge(leaf, ca *x509.Certificate, now time.Time) Verdict {
	return c.Verdict(leaf, ca, now)
}

// CheckWhole is the former name of CheckComplete.
//
// Deprecated: Use CheckComplete.
//
//go:fix inline
func (c Chain) CheckWhole(given []*x509.Certificate) error { return c.CheckComplete(given) }
