package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"slices"
	"time"

	"golang.org/x/crypto/ocsp"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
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
	number                 int64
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
	if list.Number != nil && list.Number.IsInt64() {
		crl.number = list.Number.Int64()
	}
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

const statusLife = span.Day

// Status is a signed OCSP response or CRL.
type Status struct {
	DER []byte
	// SignedAt has no monotonic reading, so that its age shows a jump of the clock.
	SignedAt time.Time
	// Life is how long it lasts from SignedAt. Zero means a day from its backdated start.
	Life time.Duration
}

// Current reports whether the status may be served. The zero Status may not.
func (s Status) Current(now time.Time) bool {
	thisUpdate, nextUpdate := s.times()
	return current(thisUpdate, nextUpdate, now)
}

func (s Status) times() (thisUpdate, nextUpdate time.Time) {
	thisUpdate = Backdate(s.SignedAt, statusLife)
	if s.Life > 0 {
		return thisUpdate, s.SignedAt.Add(s.Life).UTC().Truncate(time.Second)
	}
	return thisUpdate, thisUpdate.Add(statusLife)
}

// revocationTime backdates a revocation as the status itself is: one dated after thisUpdate is malformed,
// and a client with a slow clock may take it as not yet in force.
func (s Status) revocationTime(revokedAt time.Time) time.Time {
	if revokedAt.After(s.SignedAt) { // by another Hub's clock, or before this one was set back
		revokedAt = s.SignedAt
	}
	return Backdate(revokedAt, statusLife)
}

// OCSPRequest is the content of an OCSP request to one CA.
type OCSPRequest struct {
	Serial Serial
	// Hash names the CA in the request. The response must use the same; zero means SHA-1.
	Hash crypto.Hash
}

// SignOCSP signs an OCSP response with the CA's own key. A zero revokedAt means good.
func (i Issuer) SignOCSP(request OCSPRequest, revokedAt, now time.Time) (Status, error) {
	status := Status{SignedAt: now.Round(0)}
	response := ocsp.Response{SerialNumber: request.Serial.Int(), IssuerHash: request.Hash, Status: ocsp.Good}
	response.ThisUpdate, response.NextUpdate = status.times()
	if !revokedAt.IsZero() {
		response.Status, response.RevokedAt = ocsp.Revoked, status.revocationTime(revokedAt)
	}
	ca := i.Chain.CA()
	der, err := ocsp.CreateResponse(ca, ca, response, i.Key)
	if err != nil {
		return Status{}, err
	}
	// Unlike package x509, package ocsp does not catch a faulty device's signature.
	if _, err := ocsp.ParseResponse(der, ca); err != nil {
		return Status{}, fmt.Errorf("the CA's key made a bad signature: %w", err)
	}
	status.DER = der
	return status, nil
}

// SignCRL signs the complete list of a CA's revoked certificates.
func (i Issuer) SignCRL(revoked []Revocation, number int64, now time.Time) (Status, error) {
	return i.SignCRLFor(revoked, number, 0, now)
}

// SignCRLFor is SignCRL for a list that lasts for a given life from now.
func (i Issuer) SignCRLFor(revoked []Revocation, number int64, life time.Duration, now time.Time) (Status, error) {
	status := Status{SignedAt: now.Round(0), Life: life}
	list := &x509.RevocationList{Number: big.NewInt(number)}
	list.ThisUpdate, list.NextUpdate = status.times()
	for _, entry := range revoked {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries,
			x509.RevocationListEntry{SerialNumber: entry.Serial.Int(), RevocationTime: status.revocationTime(entry.At)})
	}
	der, err := x509.CreateRevocationList(rand.Reader, list, i.Chain.CA(), i.Key)
	if err != nil {
		return Status{}, err
	}
	status.DER = der
	return status, nil
}
