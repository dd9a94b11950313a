package svids

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"math/big"
	"slices"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

// trust is a verified bundle, and the CRLs of its CAs. A new one replaces it.
type trust struct {
	workload.Trust
	// signerKey signed the bundle. A replaced signer's bundle serves until the first from its successor arrives.
	signerKey string
	bundle    workload.Bundle
	anchors   []*x509.Certificate
	// crlDates is the time in which all of the CRLs are valid.
	crlDates identity.Validity
}

// updateTrust fetches the bundle and the CRLs, unless the manifest names those that are held.
func (f *fetch) updateTrust(ctx context.Context, versions workload.Versions, host ports.HostIdentity) error {
	f.mu.Lock()
	held, seen := f.trust, f.seen
	f.mu.Unlock()
	if held.anchors != nil && held.signerKey == host.State.SignerKey && seen.Bundle == versions.Bundle && seen.CRL == versions.CRL && held.crlDates.Covers(f.cfg.Now()) {
		return nil
	}
	offer, err := f.hub.WorkloadTrust(ctx)
	if err != nil {
		return fault.KindOf(err).Errorf("cannot get the workloads' bundle: %w", err)
	}
	next, err := held.withBundle(offer.Bundle, host.State.SignerKey, identity.URIOf(host.Cert).TrustDomain())
	if err != nil {
		return err
	}
	// The bundle counts even if a list does not, or a bad list would keep a retired CA trusted.
	err = next.chooseCRLs(held.CRLs, offer.CRLs, f.cfg.Now())
	return cmp.Or(f.edit(func() {
		f.trust, f.edited = next, true
		if err == nil {
			f.seen.Bundle, f.seen.CRL = versions.Bundle, versions.CRL
		}
		for _, e := range f.entries {
			e.tokens.dropUnlessVerifiedWith(next.bundle)
			e.replace = e.replace || e.chain != nil && !slices.ContainsFunc(next.anchors, func(ca *x509.Certificate) bool {
				return bytes.Equal(ca.RawSubject, e.chain[0].RawIssuer) && e.chain[0].CheckSignatureFrom(ca) == nil
			})
		}
	}), err)
}

// withBundle verifies a bundle, and refuses a rollback. The result has no CRLs.
func (t trust) withBundle(signed workload.SignedBundle, signerKey string, domain spiffeid.TrustDomain) (trust, error) {
	signer, err := pki.ParsePublicKey([]byte(signerKey))
	if err != nil {
		return trust{}, fault.Trust.Errorf("this host has no key of the policy signer, to verify the workloads' bundle with").Hint("Scout fetches it with the policy")
	}
	bundle, err := signed.Verify(signer)
	if err != nil {
		return trust{}, err
	}
	if t.signerKey != signerKey {
		t.bundle = workload.Bundle{}
	}
	if err := workload.CheckBundleUpdate(t.bundle, bundle, domain); err != nil {
		return trust{}, err
	}
	anchors, err := bundle.Certificates()
	return trust{Trust: workload.Trust{Bundle: signed}, signerKey: signerKey, bundle: bundle, anchors: anchors}, err
}

// chooseCRLs takes one list for each CA: the offered one, or the held one if that is missing, false or older.
// A server refuses every client while its list is not valid, so such a one replaces none that is.
func (t *trust) chooseCRLs(held, offered [][]byte, now time.Time) (problem error) {
	refuse := func(ca *x509.Certificate, why string) {
		problem = cmp.Or[error](problem, fault.Trust.Errorf("the Hub's CRL of the workload CA %s %s", pki.CertificateFingerprint(ca), why).
			Hint("see the Hub's log, and `scout-hub key list`"))
	}
	before, offers := crlsByCA(t.anchors, held), crlsByCA(t.anchors, offered)
	for i, ca := range t.anchors {
		own, offer := before[i], offers[i]
		switch {
		case offer.der == nil:
			refuse(ca, "is missing, or not signed by that CA")
			offer = own
		// A held list that is out of date, or dated by a clock that ran ahead, gives way to any that is current.
		case own.der != nil && offer.number.Cmp(own.number) < 0 && (own.dates.Covers(now) || !offer.dates.Covers(now)):
			refuse(ca, "is older than the one in force")
			offer = own
		case !offer.dates.Covers(now):
			problem = cmp.Or[error](problem, fault.Trust.Errorf("the Hub's CRL of the workload CA %s is valid from %s to %s, but not by this host's clock",
				pki.CertificateFingerprint(ca), offer.dates.NotBefore.Format(time.RFC3339), offer.dates.NotAfter.Format(time.RFC3339)).Hint(clockHint))
			if own.dates.Covers(now) {
				offer = own
			}
		}
		if offer.der != nil {
			t.addCRL(offer)
		}
	}
	return problem
}

func (t *trust) addCRL(list crl) {
	if t.CRLs == nil || list.dates.NotBefore.After(t.crlDates.NotBefore) {
		t.crlDates.NotBefore = list.dates.NotBefore
	}
	if t.CRLs == nil || list.dates.NotAfter.Before(t.crlDates.NotAfter) {
		t.crlDates.NotAfter = list.dates.NotAfter
	}
	t.CRLs = append(t.CRLs, list.der)
}

// crl keeps no entries, which only the workloads read.
type crl struct {
	der    []byte
	number *big.Int
	dates  identity.Validity
}

func crlsByCA(cas []*x509.Certificate, lists [][]byte) []crl {
	found := make([]crl, len(cas))
	for _, der := range lists {
		list, err := x509.ParseRevocationList(der)
		if err != nil || list.Number == nil {
			continue
		}
		for i, ca := range cas {
			if bytes.Equal(list.RawIssuer, ca.RawSubject) && list.CheckSignatureFrom(ca) == nil {
				found[i] = crl{der, list.Number, identity.Validity{NotBefore: list.ThisUpdate, NotAfter: list.NextUpdate}}
			}
		}
	}
	return found
}
