package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/url"
	"slices"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/text"
)

const (
	hubLife       = 7 * span.Day
	maxCommonName = 64 // RFC 5280's ub-common-name
)

// Issuer is an issuing CA with its key.
type Issuer struct {
	Chain Chain
	Key   crypto.Signer
	// PKIURL is where leaves say that their CRL and OCSP are, without a trailing slash.
	PKIURL string
}

// ScoutProfile is what goes into a Scout's certificate.
type ScoutProfile struct {
	URI        spiffeid.ID
	Name       string
	Key        crypto.PublicKey
	Generation Generation
	Life       time.Duration
	// Chip is the hash, in hex, of the TPM that holds the key. It is empty without attestation.
	Chip string
	// Sealed says that the TPM only seals the key.
	Sealed bool
	// JoinRule and Instance say how the host joined. They are empty if it had a token.
	JoinRule, Instance string
}

// CRLPath is where the PKI port serves a CA's CRL.
func CRLPath(ca Fingerprint) string { return "/crl/" + ca.Hex() }

// OCSPPath is where the PKI port answers OCSP for a CA.
func OCSPPath(ca Fingerprint) string { return "/ocsp/" + ca.Hex() }

// IssueScout signs a certificate for client use only, so that no Scout can pose as a Hub.
func (i Issuer) IssueScout(profile ScoutProfile, now time.Time) (*x509.Certificate, error) {
	name := []rune(text.Printable(profile.Name))
	return i.issueLeaf(&x509.Certificate{
		SerialNumber: NewSerial(profile.Generation).Int(),
		Subject:      withInstance(withChip(pkix.Name{CommonName: string(name[:min(len(name), maxCommonName)])}, profile), profile),
		URIs:         []*url.URL{profile.URI.URL()},
		ExtKeyUsage:  []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, profile.Key, profile.Life, now)
}

// IssueHub signs a Hub's server certificate for its host names and addresses.
func (i Issuer) IssueHub(domain spiffeid.TrustDomain, hosts []string, key crypto.PublicKey, now time.Time) (*x509.Certificate, error) {
	template := &x509.Certificate{
		SerialNumber: NewSerial(0).Int(),
		Subject:      pkix.Name{CommonName: "Scout Hub"},
		URIs:         []*url.URL{identity.HubURI(domain).URL()},
		ExtKeyUsage:  []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return i.issueLeaf(template, key, hubLife, now)
}

func (i Issuer) issueLeaf(template *x509.Certificate, key crypto.PublicKey, life time.Duration, now time.Time) (*x509.Certificate, error) {
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.Subject.CommonName = i.Chain.commonName(*template)
	i.Chain.tellApart(template, key)
	if i.PKIURL != "" {
		pin := i.Chain.Pin()
		template.CRLDistributionPoints = []string{i.PKIURL + CRLPath(pin)}
		template.OCSPServer = []string{i.PKIURL + OCSPPath(pin)}
	}
	return i.issue(template, key, life, now)
}

// issue signs for the life asked for, or for as much of it as the chain has left.
func (i Issuer) issue(template *x509.Certificate, key crypto.PublicKey, life time.Duration, now time.Time) (*x509.Certificate, error) {
	end := i.Chain.NotAfter()
	if !now.Before(end) {
		return nil, fault.Unreachable.Errorf("the CA expired at %s, and it is now %s", stamp(end), stamp(now)).
			Code(fault.Unavailable).Hint("replace it with `scout-hub ca prepare` and `ca switch`")
	}
	template.NotBefore = Backdate(now, min(life, end.Sub(now)))
	template.NotAfter = slices.MinFunc([]time.Time{template.NotBefore.Add(life), end}, time.Time.Compare)
	// A CA starts no later than its parent, so that a fast clock cannot date it in the future. Hosts pin it for years.
	if start := i.Chain.CA().NotBefore; template.IsCA && start.Before(template.NotBefore) {
		template.NotBefore = start
	}
	return sign(template, i.Chain.CA(), key, i.Key)
}

func sign(template, parent *x509.Certificate, key crypto.PublicKey, signer crypto.Signer) (*x509.Certificate, error) {
	template.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key, signer)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// Backdate is when something signed now starts, so that a slow clock accepts it: an hour
// ago, or a tenth of its life if that is less.
func Backdate(now time.Time, life time.Duration) time.Time {
	return now.Add(-min(time.Hour, life/10)).UTC().Truncate(time.Second)
}

// CheckScout fails unless a CA itself issued the certificate, to a Scout. It does not look at
// the time: an expired certificate still rotates, and only the Hub decides for how long.
func CheckScout(leaf, ca *x509.Certificate) error {
	if !issuedBy(leaf, ca) {
		return fault.Trust.Errorf("the certificate is not from the CA %s", CertificateFingerprint(ca))
	}
	if _, ok := p384(leaf.PublicKey); !ok || leaf.IsCA || identity.URIOf(leaf).IsZero() ||
		!slices.Equal(leaf.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) {
		return fault.Trust.Errorf("the certificate is not a Scout's: that has a P-384 key, one SPIFFE name and client use only")
	}
	return nil
}

const (
	rootLife    = 20 * span.Year
	issuingLife = 5 * span.Year
)

// NewRoot makes a P-384 key and its self-signed certificate, which is for signing issuing CAs.
func NewRoot(now time.Time) (Issuer, error) {
	key, err := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	if err != nil {
		return Issuer{}, err
	}
	template := caTemplate("Scout Root CA", key.Public(), 1)
	template.NotBefore = Backdate(now, rootLife)
	template.NotAfter = template.NotBefore.Add(rootLife)
	cert, err := sign(template, template, key.Public(), key)
	if err != nil {
		return Issuer{}, err
	}
	return Issuer{Chain: Chain{cert}, Key: key}, nil
}

// IssueCA signs an issuing CA, which can sign no further CA, and returns its whole chain.
func (i Issuer) IssueCA(key crypto.PublicKey, now time.Time) (Chain, error) {
	template := caTemplate("Scout Issuing CA", key, 0)
	template.KeyUsage |= x509.KeyUsageDigitalSignature // it signs its own OCSP responses
	cert, err := i.issue(template, key, issuingLife, now)
	if err != nil {
		return nil, err
	}
	return append(Chain{cert}, i.Chain...), nil
}

// caTemplate puts part of the key's hash in the name, since other programs find an issuer,
// and its CRL, by name.
func caTemplate(name string, key crypto.PublicKey, pathLength int) *x509.Certificate {
	return &x509.Certificate{
		SerialNumber: NewSerial(0).Int(),
		Subject:      pkix.Name{CommonName: name + " " + KeyFingerprint(key).Hex()[:12]},
		KeyUsage:     x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:         true, MaxPathLen: pathLength, MaxPathLenZero: pathLength == 0,
	}
}
