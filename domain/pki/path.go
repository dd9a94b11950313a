package pki

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"cyphers.example/scout/domain/fault"
)

// maxLinks bounds the search for paths, whose number can grow exponentially with cross-signing.
const maxLinks = 1000

// BestChain orders certificates, given in any order, into the chain of one that holds a key.
//
// Renewed and cross-signed certificates give several paths. It prefers one that is usable now, then one
// that ends at a root, then the one that lasts longest, then the shortest.
func BestChain(key crypto.PublicKey, certs []*x509.Certificate, now time.Time) (Chain, error) {
	search := pathSearch{certs: slices.Clone(certs)}
	slices.SortFunc(search.certs, func(a, b *x509.Certificate) int { return bytes.Compare(a.Raw, b.Raw) })
	search.certs = slices.CompactFunc(search.certs, (*x509.Certificate).Equal)
	for _, cert := range search.certs {
		if SameKey(cert.PublicKey, key) {
			search.extend(Chain{cert})
		}
	}
	switch {
	case search.links > maxLinks:
		return nil, fault.Usage.Errorf("the certificates given form too many paths").Hint("give only the CA and those above it")
	case len(search.paths) == 0:
		return nil, fault.Usage.Errorf("the key does not match any certificate given").
			Hint("give the key and the certificate that belong together")
	}
	usable := func(c Chain) bool {
		return cmp.Or(c.checkKeysAndDates(now), c.checkLinks(), c.CheckComplete(certs)) == nil
	}
	issues := func(c Chain) bool { return checkProfile(c.CA()) == nil }
	rooted := func(c Chain) bool { return selfSigned(c[len(c)-1]) }
	return slices.MinFunc(search.paths, func(a, b Chain) int {
		return cmp.Or(prefer(usable, a, b), prefer(issues, a, b), prefer(rooted, a, b), b.NotAfter().Compare(a.NotAfter()), len(a)-len(b))
	}), nil
}

func prefer(good func(Chain) bool, a, b Chain) int {
	switch first := good(a); {
	case first == good(b):
		return 0
	case first:
		return -1
	}
	return 1
}

type pathSearch struct {
	certs []*x509.Certificate
	paths []Chain
	links int
}

// extend collects each path that starts with a chain and can go no further.
func (s *pathSearch) extend(chain Chain) {
	top, found := chain[len(chain)-1], len(s.paths)
	if !selfSigned(top) {
		for _, parent := range s.certs {
			if !bytes.Equal(top.RawIssuer, parent.RawSubject) || chain.holds(parent) {
				continue
			}
			if s.links++; s.links <= maxLinks && checkIssuer(top, parent) == nil {
				s.extend(append(slices.Clip(chain), parent))
			}
		}
	}
	if len(s.paths) == found {
		s.paths = append(s.paths, chain)
	}
}

// holds reports whether the chain has a certificate for the same name and key.
func (c Chain) holds(other *x509.Certificate) bool {
	return slices.ContainsFunc(c, func(cert *x509.Certificate) bool {
		return bytes.Equal(cert.RawSubject, other.RawSubject) && SameKey(cert.PublicKey, other.PublicKey)
	})
}

// selfSigned takes a weak hash too, since nothing relies on a root's own signature.
func selfSigned(cert *x509.Certificate) bool {
	if !bytes.Equal(cert.RawIssuer, cert.RawSubject) {
		return false
	}
	err := cert.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature)
	_, weak := errors.AsType[x509.InsecureAlgorithmError](err)
	return err == nil || weak
}

// checkIssuer says why Go or OpenSSL would not take a certificate as another's issuer.
func checkIssuer(cert, parent *x509.Certificate) error {
	if !bytes.Equal(cert.RawIssuer, parent.RawSubject) {
		return errors.New("the issuer's name is encoded differently in the two")
	}
	if err := cert.CheckSignatureFrom(parent); err != nil {
		return err
	}
	if !mayName(cert, parent) {
		return errors.New("its authority key identifier names another certificate of that issuer")
	}
	return nil
}

// CheckComplete fails if the chain stops short of a certificate that was given as its next
// issuer. Silently leaving that one out would hide a chain that nobody else accepts.
func (c Chain) CheckComplete(given []*x509.Certificate) error {
	top := c[len(c)-1]
	if selfSigned(top) {
		return nil
	}
	for _, parent := range given {
		if c.holds(parent) || !sameName(top.RawIssuer, parent.RawSubject) {
			continue
		}
		return unusable(top, "does not verify under the issuer given for it: %w", cmp.Or(checkIssuer(top, parent), errors.New("the chain leaves it out"))).
			Hint("give the very CA certificate that signed it, with SHA-256 or better")
	}
	return nil
}

// MissingIssuer names a CA without which some of the certificates lead to no root. It is empty if all of them do.
func MissingIssuer(certs []*x509.Certificate, now time.Time) string {
	for _, cert := range certs {
		if chain, err := BestChain(cert.PublicKey, certs, now); err == nil && !selfSigned(chain[len(chain)-1]) && chain.CheckComplete(certs) == nil {
			return chain[len(chain)-1].Issuer.String()
		}
	}
	return ""
}
