package pki

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/url"
	"slices"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
)

const (
	workloadCALife = 10 * span.Year
	keyIDSize      = 20
)

// WorkloadProfile is what goes into a workload's certificate.
type WorkloadProfile struct {
	URI  spiffeid.ID
	Name string
	DNS  []string
	Key  crypto.PublicKey
	Life time.Duration
}

// NewWorkloadCA signs a CA with its own key. It has the trust domain as its URI, and can sign no further CA.
func NewWorkloadCA(domain spiffeid.TrustDomain, key crypto.Signer, now time.Time) (Chain, error) {
	template := caTemplate("Scout Workload CA", key.Public(), 0)
	template.URIs = []*url.URL{domain.ID().URL()}
	template.NotBefore = Backdate(now, workloadCALife)
	template.NotAfter = template.NotBefore.Add(workloadCALife)
	cert, err := sign(template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return Chain{cert}, nil
}

// IssueWorkload signs an X509-SVID, for use as a server and as a client.
func (i Issuer) IssueWorkload(profile WorkloadProfile, now time.Time) (*x509.Certificate, error) {
	if end := i.Chain.NotAfter(); !now.Before(end) {
		return nil, fault.Unreachable.Errorf("the workload CA expired at %s, and it is now %s", stamp(end), stamp(now)).Code(fault.Unavailable).
			Hint("replace it with `scout-hub key prepare workload-ca` and `key switch workload-ca`")
	}
	keyID := KeyFingerprint(profile.Key).sum
	return i.issueLeaf(&x509.Certificate{
		SerialNumber: NewSerial(0).Int(),
		Subject:      pkix.Name{CommonName: profile.Name},
		SubjectKeyId: keyID[:keyIDSize],
		URIs:         []*url.URL{profile.URI.URL()},
		DNSNames:     profile.DNS,
		ExtKeyUsage:  []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, profile.Key, profile.Life, now)
}

// Intermediates are the CAs to serve after a leaf: the chain without a self-signed root.
func (c Chain) Intermediates() []*x509.Certificate {
	if top := c[len(c)-1]; bytes.Equal(top.RawIssuer, top.RawSubject) {
		return slices.Clone(c[:len(c)-1])
	}
	return slices.Clone(c)
}

// HasKey reports whether any certificate of the chain holds a key.
func (c Chain) HasKey(key crypto.PublicKey) bool {
	return slices.ContainsFunc(c, func(cert *x509.Certificate) bool { return SameKey(cert.PublicKey, key) })
}

// TryOutForWorkloads is TryOut for a workload CA. Its leaves must verify both up the chain and under its twin.
func (i Issuer) TryOutForWorkloads(domain spiffeid.TrustDomain, now time.Time) error {
	if err := cmp.Or(checkProfile(i.Chain.CA()), i.Chain.checkKeysAndDates(now)); err != nil {
		return err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	id, err := spiffeid.FromPath(domain, "/workload/trial")
	if err != nil {
		return err
	}
	leaf, err := i.IssueWorkload(WorkloadProfile{URI: id, Name: "trial", Key: key.Public(), Life: time.Minute}, now)
	if err != nil {
		return err
	}
	twin, err := i.Twin()
	if err != nil {
		return err
	}
	// A path needs only one of the usages asked for, so ask for each alone.
	for _, usage := range slices.Clone(leaf.ExtKeyUsage) {
		leaf.ExtKeyUsage = []x509.ExtKeyUsage{usage}
		if err := cmp.Or(i.Chain.checkIssued("a workload's", leaf, now), Chain{twin}.checkLeaf("a workload's", leaf, now)); err != nil {
			return err
		}
	}
	crl, err := i.SignCRL([]Revocation{{Serial: SerialOf(leaf), At: now}}, 0, now)
	if err != nil {
		return err
	}
	_, err = ParseCRL(crl.DER, twin)
	return err
}
