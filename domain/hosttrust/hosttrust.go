// Package hosttrust is what a server needs in order to check hosts' certificates offline: a self-signed twin
// and a CRL of each issuing CA. It has the rules by which a host takes them from its Hub.
package hosttrust

import (
	"cmp"
	"crypto/x509"
	"slices"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
)

// Offer is what a Hub sends and a host stores. One that has only a Version tells a host to fetch.
type Offer struct {
	// Version changes whenever the rest does. Nobody signs it, so it only says when to fetch.
	Version int64 `json:"version"`
	// Bundle is of the kind workload.HostBundle, and Signer is the policy signer's public key, as PEM.
	Bundle workload.SignedBundle `json:"bundle,omitempty"`
	Signer string                `json:"signer,omitempty"`
	// CRLs are DER, in the order of the bundle's CAs.
	CRLs [][]byte `json:"crls,omitempty"`
}

// Size is about the length of the offer as JSON.
func (o Offer) Size() int {
	size := len(o.Bundle) + len(o.Signer)
	for _, der := range o.CRLs {
		size += len(der) * 4 / 3
	}
	return size
}

// Versions are those of the offer that a host holds, and of the bundle in it.
type Versions struct {
	Offer  int64 `json:"version"`
	Bundle int64 `json:"bundle"`
}

// Trust is an offer whose signatures are good. Whether its signer is trusted depends on the pins.
// The zero Trust is that of a host that holds none.
type Trust struct {
	Signer pki.Fingerprint

	offer  Offer // without the CRLs, which are in cas
	bundle workload.Bundle
	cas    []ca
}

type ca struct {
	twin *x509.Certificate
	crl  []byte
	pki.CRLHeader
}

// Verify checks that the key in the offer signed the bundle, and that each CA in that signed its CRL.
func (o Offer) Verify() (Trust, error) {
	key, err := pki.ParsePublicKey([]byte(o.Signer))
	if err != nil {
		return Trust{}, fault.Protocol.Errorf("the key of the bundle's signer is unreadable: %s", err.Error())
	}
	t := Trust{Signer: pki.KeyFingerprint(key), offer: Offer{Version: o.Version, Bundle: o.Bundle, Signer: o.Signer}}
	if t.bundle, err = o.Bundle.VerifyAs(workload.HostBundle, key); err != nil {
		return Trust{}, err
	}
	twins, _ := t.bundle.Certificates() // VerifyAs has parsed them
	if len(twins) == 0 || len(twins) != len(o.CRLs) {
		return Trust{}, fault.Protocol.Errorf("the bundle has %d CAs, and comes with %d CRLs", len(twins), len(o.CRLs))
	}
	for i, twin := range twins {
		if err := pki.CheckTwin(twin, twin); err != nil {
			return Trust{}, err
		}
		crl, err := pki.ParseCRL(o.CRLs[i], twin)
		if err != nil {
			return Trust{}, err
		}
		t.cas = append(t.cas, ca{twin, o.CRLs[i], crl.Header()})
	}
	return t, nil
}

// Update returns what a host holds after an offer, and why it has refused any part of that. It takes a good bundle
// even if it refuses a CRL, or whoever stole a CA's key could keep that CA in the bundle with one CRL of a high number.
func (t Trust) Update(offer Offer, signer pki.Fingerprint, domain spiffeid.TrustDomain, now time.Time) (Trust, error) {
	next, err := offer.Verify()
	if err != nil {
		return t, err
	}
	if next.Signer != signer {
		return t, fault.Trust.Errorf("the bundle is signed by %s, and not by the pinned signer %s", next.Signer, signer).
			Hint("compare with `scout-hub fingerprint` on the Hub")
	}
	var inForce workload.Bundle
	if t.Signer == signer {
		inForce = t.bundle
	}
	if err := workload.CheckBundleUpdate(inForce, next.bundle, domain); err != nil {
		return t, err
	}
	for i, offered := range next.cas {
		at := slices.IndexFunc(t.cas, func(held ca) bool { return pki.CheckTwin(held.twin, offered.twin) == nil })
		if at < 0 {
			continue
		}
		if refusal := t.cas[at].checkSuccessor(offered, now); refusal != nil {
			next.cas[i].crl, next.cas[i].CRLHeader = t.cas[at].crl, t.cas[at].CRLHeader
			next.offer.Version, err = 0, cmp.Or(err, refusal) // so the Hub offers it again
		}
	}
	return next, err
}

// checkSuccessor keeps a CRL that works in place of one that does not yet, with which a server would refuse every host.
func (c ca) checkSuccessor(next ca, now time.Time) error {
	switch {
	case next.Number < c.Number || next.Number == c.Number && !slices.Equal(next.crl, c.crl):
		return fault.Trust.Errorf("the CRL of %q is not newer than the one in force: number %d against %d", c.twin.Subject, next.Number, c.Number).
			Hint("check the Hub's clock, which the numbers follow")
	case c.Current(now):
		return next.checkCurrent(now)
	}
	return nil
}

func (c ca) checkCurrent(now time.Time) error {
	if c.Current(now) {
		return nil
	}
	return fault.Trust.Errorf("a CRL of %q is valid from %s to %s, and this clock says %s", c.twin.Subject,
		c.ThisUpdate.UTC().Format(time.RFC3339), c.NextUpdate.UTC().Format(time.RFC3339), now.UTC().Format(time.RFC3339)).
		Hint("check this host's clock and the Hub's, and that `scout-hub ca status` shows no failing key")
}

// CheckCurrent fails if a server would refuse a CA's hosts for the dates of its CRL.
func (t Trust) CheckCurrent(now time.Time) (err error) {
	for _, ca := range t.cas {
		err = cmp.Or(err, ca.checkCurrent(now))
	}
	return err
}

// IsZero reports whether nothing is held.
func (t Trust) IsZero() bool { return len(t.cas) == 0 }

// Versions go into the host's heartbeats.
func (t Trust) Versions() Versions { return Versions{Offer: t.offer.Version, Bundle: t.bundle.Version} }

// Offer is the form in which it is stored.
func (t Trust) Offer() Offer {
	offer := t.offer
	for _, ca := range t.cas {
		offer.CRLs = append(offer.CRLs, ca.crl)
	}
	return offer
}

// PEM returns the content of bundle.pem and of crl.pem.
func (t Trust) PEM() (bundle, crls []byte) {
	for _, ca := range t.cas {
		bundle, crls = append(bundle, pki.EncodeCertificates(ca.twin)...), append(crls, pki.EncodeCRL(ca.crl)...)
	}
	return bundle, crls
}
