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

// ParseQuestion is the former name of ParseOCSPRequest.
//
// Deprecated: Use ParseOCSPRequest.
//
//go:fix inline
func ParseQuestion(der []byte, ca *x509.Certificate) (OCSPRequest, error) {
	return ParseOCSPRequest(der, ca)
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
