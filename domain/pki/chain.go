package pki

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
)

// Chain is an issuing CA, then each certificate that issued the one before it.
type Chain []*x509.Certificate

// BuildChain starts at a CA and adds only those of the others that really issued it.
func BuildChain(ca *x509.Certificate, others []*x509.Certificate) Chain {
	chain := Chain{ca}
	for last := ca; ; {
		next := slices.IndexFunc(others, func(other *x509.Certificate) bool {
			return !slices.ContainsFunc(chain, other.Equal) && issuedBy(last, other)
		})
		if next < 0 || issuedBy(last, last) {
			return chain
		}
		last = others[next]
		chain = append(chain, last)
	}
}

// ChainFor is BestChain without regard to the time.
func ChainFor(key crypto.PublicKey, certs []*x509.Certificate) (Chain, error) {
	return BestChain(key, certs, time.Time{})
}

// CA returns the issuing CA.
func (c Chain) CA() *x509.Certificate { return c[0] }

// Pin returns the issuing CA's fingerprint.
func (c Chain) Pin() Fingerprint { return CertificateFingerprint(c.CA()) }

// NotAfter is the earliest expiry in the chain.
func (c Chain) NotAfter() time.Time {
	return slices.MinFunc(c, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
}

// MarshalText writes the chain as PEM.
func (c Chain) MarshalText() ([]byte, error) { return EncodeCertificates(c...), nil }

// UnmarshalText reads what MarshalText wrote.
func (c *Chain) UnmarshalText(text []byte) (err error) {
	*c, err = ParseCertificates(text)
	return err
}

// ValidityOf returns a certificate's validity period.
func ValidityOf(cert *x509.Certificate) identity.Validity {
	return identity.Validity{NotBefore: cert.NotBefore, NotAfter: cert.NotAfter}
}

func issuedBy(cert, issuer *x509.Certificate) bool {
	return bytes.Equal(cert.RawIssuer, issuer.RawSubject) && cert.CheckSignatureFrom(issuer) == nil
}

const (
	minRSABits  = 2048
	reissue     = "have the CA issued again with "
	needsUsages = "each CA in the chain needs both serverAuth and clientAuth, or no extended key usage"
)

// TryOut refuses, with the reason, a CA that could not run a fleet. It issues both kinds of
// leaf and a CRL, and verifies them up the chain. The leaves' key is thrown away.
func (i Issuer) TryOut(domain spiffeid.TrustDomain, hosts []string, now time.Time) error {
	if err := cmp.Or(checkProfile(i.Chain.CA()), i.Chain.checkKeysAndDates(now)); err != nil {
		return err
	}
	key, err := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	if err != nil {
		return err
	}
	hub, err := i.IssueHub(domain, hosts, key.Public(), now)
	if err != nil {
		return err
	}
	scout, err := i.IssueScout(ScoutProfile{
		URI: identity.AgentURI(domain, identity.DefaultSegment, "trial"), Name: "trial", Key: key.Public(), Life: time.Minute,
	}, now)
	if err != nil {
		return err
	}
	if err := cmp.Or(i.Chain.checkIssued("a Hub's", hub, now), i.Chain.checkIssued("a Scout's", scout, now)); err != nil {
		return err
	}
	crl, err := i.SignCRL([]Revocation{{Serial: SerialOf(scout), At: now}}, 0, now)
	if err != nil {
		return err
	}
	_, err = ParseCRL(crl.DER, i.Chain.CA())
	return err
}

func checkProfile(ca *x509.Certificate) error {
	_, isRSA := ca.PublicKey.(*rsa.PublicKey)
	point, isEC := ca.PublicKey.(*ecdsa.PublicKey)
	supported := isRSA || isEC && (point.Curve == elliptic.P256() || point.Curve == elliptic.P384())
	switch {
	case !ca.IsCA:
		return errNotCA(ca)
	case ca.KeyUsage&x509.KeyUsageCertSign == 0:
		return unusable(ca, "lacks the key usage keyCertSign").Hint(reissue + "keyUsage=critical,digitalSignature,keyCertSign,cRLSign")
	case ca.KeyUsage&x509.KeyUsageCRLSign == 0:
		return unusable(ca, "lacks the key usage cRLSign").Hint(reissue + "keyUsage=critical,digitalSignature,keyCertSign,cRLSign")
	case len(ca.SubjectKeyId) == 0:
		return unusable(ca, "has no subject key identifier, which a CRL needs").Hint(reissue + "subjectKeyIdentifier=hash")
	case !supported:
		return unusable(ca, "has a kind of key that is not supported").Hint("use P-384, P-256, or RSA of at least %d bits", minRSABits)
	}
	return nil
}

func (c Chain) checkKeysAndDates(now time.Time) error {
	for _, cert := range c {
		if key, ok := cert.PublicKey.(*rsa.PublicKey); ok && key.N.BitLen() < minRSABits {
			return unusable(cert, "has a weak RSA key of %d bits", key.N.BitLen()).Hint("use at least %d bits", minRSABits)
		}
		if !now.Before(cert.NotAfter) {
			return unusable(cert, "expired at %s, and it is now %s", stamp(cert.NotAfter), stamp(now)).
				Hint("have your PKI renew it, and give the chain with the new certificate")
		}
		if now.Before(cert.NotBefore) {
			return unusable(cert, "is not valid until %s, and this clock says %s", stamp(cert.NotBefore), stamp(now)).
				Hint("check the clock, or wait until then")
		}
	}
	return nil
}

// CheckNames fails if the chain's name constraints forbid a Hub leaf's names, whatever the time.
func (c Chain) CheckNames(leaf *x509.Certificate) error {
	err := c.checkLeaf("a Hub's", leaf, leaf.NotAfter)
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.CANotAuthorizedForThisName {
		return err
	}
	return nil
}

// checkIssued is checkLeaf, with the rules in which OpenSSL is stricter than package x509.
func (c Chain) checkIssued(whose string, leaf *x509.Certificate, now time.Time) error {
	for _, ca := range c {
		lacks := func(usage x509.ExtKeyUsage) bool { return !slices.Contains(ca.ExtKeyUsage, usage) }
		if !lacks(x509.ExtKeyUsageAny) && slices.ContainsFunc(leaf.ExtKeyUsage, lacks) {
			return unusable(ca, "relies on anyExtendedKeyUsage, which OpenSSL does not accept for TLS").Hint(needsUsages)
		}
	}
	return cmp.Or(c.checkLinks(), c.checkConstraints(leaf), c.checkLeaf(whose, leaf, now))
}

// checkLeaf anchors at the top of the chain, so that the limits set at every level count.
func (c Chain) checkLeaf(whose string, leaf *x509.Certificate, now time.Time) error {
	top := len(c) - 1
	_, err := leaf.Verify(x509.VerifyOptions{
		Roots: pool(c[top]), Intermediates: pool(c[:top]...), CurrentTime: now, KeyUsages: leaf.ExtKeyUsage,
	})
	if err == nil {
		return nil
	}
	hint := "remove the limit or the critical extension from the chain"
	for _, ca := range c {
		if slices.ContainsFunc(ca.UnhandledCriticalExtensions, oidNameConstraints.Equal) {
			hint = "the Hub and its hosts check critical name constraints only on DNS, IP, URI and email names: " + reissue + "no others"
		}
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok {
		hint = cmp.Or(map[x509.InvalidReason]string{
			x509.IncompatibleUsage:          needsUsages,
			x509.CANotAuthorizedForThisName: "the chain's name constraints must permit each of the Hub's host names, and the trust domain as a URI",
			x509.TooManyIntermediates:       "the path length of a CA above it leaves no room for this CA",
		}[invalid.Reason], hint)
	}
	return unusable(c.CA(), "cannot issue %s certificate that verifies: %w", whose, err).Hint("%s", hint)
}

func unusable(cert *x509.Certificate, format string, args ...any) *fault.Error {
	return fault.Usage.Errorf("the certificate %.120q "+format, append([]any{cert.Subject.String()}, args...)...).Code(fault.Malformed)
}
