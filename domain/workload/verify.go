package workload

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
)

// Check is a host's test of an identity that its Hub names. It fails unless a rule could have given it.
func (i Identity) Check(domain spiffeid.TrustDomain) error {
	rule := Rule{Name: i.Name, Hosts: Hosts{All: true}, Callers: i.Callers, Path: Template(i.ID.Path()), Life: i.Life, KeyType: i.KeyType}
	for _, name := range i.DNS {
		rule.DNS = append(rule.DNS, Template(name))
	}
	if err := rule.Check(Deployment{TrustDomain: domain}); err != nil {
		return fault.Protocol.Errorf("the Hub names an identity that this Scout cannot use: %s", err.Error()).Hint("upgrade scout on this host")
	}
	if !i.ID.MemberOf(domain) {
		return fault.Trust.Errorf("the Hub names %s, which is not in the trust domain %s", i.ID, domain).Hint("see the Hub's log")
	}
	return nil
}

// NewKey makes a key of this type.
func (t KeyType) NewKey() (*ecdsa.PrivateKey, error) {
	if t == P384 {
		return ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	}
	return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
}

// CheckCertificate fails unless a chain gives a key exactly this identity, under one of the anchors.
// It leaves the dates to the Hub, whose clock may be the better one.
func (i Identity) CheckCertificate(chain []*x509.Certificate, key crypto.PublicKey, anchors []*x509.Certificate) error {
	if err := i.checkChain(chain, key, anchors); err != nil {
		return fault.Trust.Errorf("the Hub's certificate is refused: %w", err).Hint("see the Hub's log, and `scout-hub key list`")
	}
	return nil
}

func (i Identity) checkChain(chain []*x509.Certificate, key crypto.PublicKey, anchors []*x509.Certificate) error {
	leaf := chain[0]
	switch {
	case !pki.SameKey(leaf.PublicKey, key):
		return errors.New("it is for another key")
	case len(leaf.URIs) != 1 || leaf.URIs[0].String() != i.ID.String() || !pki.IsNamed(leaf, string(i.Name)) ||
		!slices.Equal(leaf.DNSNames, i.DNS) || len(leaf.IPAddresses)+len(leaf.EmailAddresses) > 0:
		return errors.New("it has other names than the identity")
	case leaf.IsCA || leaf.KeyUsage != x509.KeyUsageDigitalSignature:
		return errors.New("it is not a leaf that only signs")
	case leaf.NotAfter.Sub(leaf.NotBefore) > i.Life.Duration():
		return errors.New("it lives longer than its rule allows")
	}
	for n, ca := range chain[1:] {
		if chain[n].CheckSignatureFrom(ca) != nil {
			return errors.New("it comes with a certificate that is no part of its chain")
		}
	}
	// Each anchor signs leaves itself, so a path needs no intermediate.
	roots := x509.NewCertPool()
	for _, anchor := range anchors {
		roots.AddCert(anchor)
	}
	_, err := leaf.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: leaf.NotAfter, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
	if err != nil {
		return fmt.Errorf("it is not from a CA of the signed bundle: %w", err)
	}
	return nil
}

// Verify returns the dates of a token that a key of the bundle signed for exactly this ID and audience.
func (t Token) Verify(bundle Bundle, id spiffeid.ID, audience []string) (identity.Validity, error) {
	refuse := func(why string) (identity.Validity, error) {
		return identity.Validity{}, fault.Trust.Errorf("the Hub's token is refused: %s", why).Hint("see the Hub's log, and `scout-hub key list`")
	}
	parsed, err := jwt.ParseSigned(string(t), []jose.SignatureAlgorithm{jose.RS256})
	if err != nil {
		return refuse("it is not a JWT signed with RS256")
	}
	keys, err := bundle.PublicKeys()
	var said claims
	if err != nil || parsed.Claims(jose.JSONWebKeySet{Keys: keys}, &said) != nil {
		return refuse("no key of the signed bundle signed it")
	}
	switch {
	case said.Subject != id.String() || !slices.Equal(said.Audience, audience):
		return refuse("it is for another identity or audience")
	case said.IssuedAt == nil || said.Expiry == nil:
		return refuse("it lacks iat or exp")
	}
	return identity.Validity{NotBefore: said.IssuedAt.Time(), NotAfter: said.Expiry.Time()}, nil
}

// RenewAfter is a little before a third of a certificate's life has gone, so that two thirds are always left for an
// outage. The serial spreads a fleet out.
func RenewAfter(leaf *x509.Certificate) time.Time {
	life := leaf.NotAfter.Sub(leaf.NotBefore)
	return leaf.NotBefore.Add(life/3 - time.Duration(pki.SerialOf(leaf).Spread()*float64(life/20))).Truncate(time.Millisecond)
}
