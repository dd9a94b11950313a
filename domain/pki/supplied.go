package pki

import (
	"cmp"
	"crypto/x509"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
)

// These checks each need only a part of what TryOut needs, so that a form can report on all of its fields at once.

// ErrNotCA is wrapped by the error for a certificate that is given as a CA, and is not one.
var ErrNotCA = errors.New("is not a CA")

// RequestCACommand writes a key to issuing.key, and to issuing.csr a request for a CA that the Hub accepts.
const RequestCACommand = "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-384 -nodes -subj '/CN=Scout Issuing CA' " +
	"-addext basicConstraints=critical,CA:TRUE,pathlen:0 -addext keyUsage=critical,digitalSignature,keyCertSign,cRLSign " +
	"-keyout issuing.key -out issuing.csr"

func errNotCA(cert *x509.Certificate) error {
	var whose string
	switch {
	case len(cert.DNSNames)+len(cert.IPAddresses) > 0 || slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageServerAuth):
		whose = "server"
	case slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageClientAuth):
		whose = "client"
	default:
		return unusable(cert, "%w", ErrNotCA).Hint(reissue + "basicConstraints=critical,CA:TRUE")
	}
	return unusable(cert, "is a %s's certificate, and %w", whose, ErrNotCA).
		Hint("the Hub signs certificates, so it needs a CA of its own: make a request with `%s`, and have your PKI sign it", RequestCACommand)
}

// CheckHasCA fails if none of the certificates that end a chain could be the issuing CA, whichever has the key.
func CheckHasCA(certs []*x509.Certificate, now time.Time) (first error) {
	for _, cert := range certs {
		issuedAnother := slices.ContainsFunc(certs, func(other *x509.Certificate) bool {
			return slices.Equal(other.RawIssuer, cert.RawSubject) && !slices.Equal(other.RawSubject, cert.RawSubject)
		})
		if issuedAnother {
			continue
		}
		err := cmp.Or(checkProfile(cert), Chain{cert}.checkKeysAndDates(now))
		if err == nil {
			return nil
		}
		first = cmp.Or(first, err)
	}
	return first
}

// CheckHosts fails if the chain's name constraints forbid one of a Hub's names or addresses.
func (c Chain) CheckHosts(hosts []string) error {
	var leaf x509.Certificate
	for _, host := range hosts {
		if addr, err := netip.ParseAddr(host); err == nil {
			leaf.IPAddresses = append(leaf.IPAddresses, addr.AsSlice())
		} else {
			leaf.DNSNames = append(leaf.DNSNames, host)
		}
	}
	return c.checkPermits(&leaf, alternativeNames(&leaf))
}

// CheckTrustDomain fails if the chain's name constraints forbid the names in a trust domain.
func (c Chain) CheckTrustDomain(domain spiffeid.TrustDomain) error {
	return c.checkPermits(new(x509.Certificate), []subtree{generalName(tagURI, []byte(domain.Name()))})
}
