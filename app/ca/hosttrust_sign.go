package ca

import (
	"cmp"
	"context"
	"crypto/x509"
	"maps"
	"slices"
	"time"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

// maxCRLLife covers the longest cert_lifetime. A later expiry comes from a wrong clock.
const maxCRLLife = 2*span.Year + span.Day

// hostTrustRenewal is one try at bringing the document up to date.
type hostTrustRenewal struct {
	*HostTrust
	*view
	next *hostTrustRecord
	// life is the setting cert_lifetime.
	life time.Duration
	// fresh is what this try has signed, as in HostTrust.signed. Unsigned is set if something needed is left to another Hub.
	fresh    map[pki.Fingerprint]time.Time
	unsigned error
}

// update stores by compare-and-set, so a later number never has an earlier list.
func (h *HostTrust) update(ctx context.Context, life time.Duration) error {
	var try hostTrustRenewal
	err := h.doc.Update(ctx, func(r *hostTrustRecord) ([]audit.Event, error) {
		// Read the keys after the document, so that this Hub never undoes a prepare or a switch that it has yet to load.
		if err := h.source.record.Refresh(ctx); err != nil {
			return nil, err
		}
		// Each Hub signs all again at its start, and after a failover that lost a version, so that the numbers rise above what hosts hold.
		if r.Version < h.highest {
			clear(h.signed)
		}
		h.highest, h.long = max(h.highest, r.Version), false
		try = hostTrustRenewal{HostTrust: h, view: h.source.publish(), next: r, life: life, fresh: map[pki.Fingerprint]time.Time{}}
		if err := try.renew(ctx); err != nil || len(try.fresh) > 0 {
			return nil, err
		}
		return nil, state.ErrUnchanged
	})
	if err != nil {
		return err
	}
	maps.Copy(h.signed, try.fresh)
	h.highest = max(h.highest, h.Version())
	return try.unsigned
}

func sameChain(a, b pki.Chain) bool { return slices.EqualFunc(a, b, (*x509.Certificate).Equal) }

func (r *hostTrustRenewal) renew(ctx context.Context) error {
	var cas []trustedCA
	complete := true
	for _, ca := range r.issuers {
		at := slices.IndexFunc(r.next.CAs, func(stored trustedCA) bool { return sameChain(stored.Chain, ca.Chain) })
		entry := &trustedCA{Chain: ca.Chain}
		if at >= 0 {
			entry = &r.next.CAs[at]
		}
		if err := r.renewCA(ctx, ca, entry); isStoreError(err) {
			return err
		} else if err != nil {
			r.unsigned = err
		}
		if entry.CRL != nil {
			cas = append(cas, *entry)
		} else if prepared := r.CAs.at(Prepared); prepared == nil || prepared.pin() != ca.pin {
			complete = false // a bundle without this CA would lock its hosts out
		}
	}
	changed := r.next.Signer != r.signer.id || !slices.EqualFunc(cas, r.next.CAs, func(a, b trustedCA) bool { return sameChain(a.Chain, b.Chain) })
	if !changed && !r.signed[r.signer.id].IsZero() || complete && r.signBundle(cas) {
		return nil
	}
	if changed {
		r.unsigned = errCannotSign
		// The CRL of a CA that could not join the bundle is not stored.
		maps.DeleteFunc(r.fresh, func(pin pki.Fingerprint, _ time.Time) bool {
			return !slices.ContainsFunc(r.next.CAs, func(stored trustedCA) bool { return stored.Chain.Pin() == pin })
		})
	}
	return nil
}

func (r *hostTrustRenewal) nextVersion() int64 {
	return max(r.next.Version+1, r.highest+1, r.source.earliest().UnixMilli())
}

func (r *hostTrustRenewal) signBundle(cas []trustedCA) bool {
	if !r.signer.works() {
		return false
	}
	bundle := workload.Bundle{TrustDomain: r.TrustDomain, Version: r.nextVersion()}
	for i := range cas {
		cas[i].Since, bundle.Anchors = cmp.Or(cas[i].Since, bundle.Version), append(bundle.Anchors, cas[i].Twin)
	}
	signed, err := bundle.SignAs(workload.HostBundle, r.signer)
	if err == nil {
		_, err = signed.VerifyAs(workload.HostBundle, r.signer.public)
	}
	if !r.signer.signed(err) {
		return false
	}
	*r.next = hostTrustRecord{Version: bundle.Version, Bundle: signed, BundleVersion: bundle.Version, Signer: r.signer.id, CAs: cas}
	r.fresh[r.signer.id] = r.source.now()
	return true
}

// renewCA gives a CA its twin, and a CRL that has every revocation and outlasts the hosts' certificates.
func (r *hostTrustRenewal) renewCA(ctx context.Context, ca *issuer, entry *trustedCA) error {
	switch {
	case entry.CRL != nil && !ca.key.isOpen(): // the Hubs that have the key keep the list
		return nil
	case !ca.key.works() || entry.CRL == nil && !r.signer.works():
		return errCannotSign
	}
	revoked, err := r.store.Revoked(ctx, ca.pin, r.source.now())
	if err != nil {
		return err
	}
	r.long = r.long || len(revoked) >= longCRL
	if !r.signed[ca.pin].IsZero() && !pki.CRLLacks(entry.CRL, revoked) && !r.aged(ca.pin, entry) {
		return nil
	}
	if entry.Twin == nil {
		twin, err := ca.Twin()
		if err != nil {
			return errCannotSign
		}
		entry.Twin = twin.Raw
	}
	life, err := r.crlLife(ctx)
	if err != nil {
		return err
	}
	// The PKI port's lists have the same issuer, so they share one series of numbers.
	var number int64
	err = r.crlNumber.Update(ctx, func(last *crlRecord) ([]audit.Event, error) {
		number = max(last.Number+1, r.nextVersion())
		last.Number = number
		return nil, nil
	})
	if err != nil {
		return err
	}
	status, err := ca.SignCRLFor(revoked, number, life, r.source.now())
	if !ca.key.signed(err) {
		return errCannotSign
	}
	entry.CRL, entry.SignedAt, entry.Life = status.DER, status.SignedAt, span.Span(life)
	r.next.Version, r.fresh[ca.pin] = number, status.SignedAt
	return nil
}

// aged reports whether a list's dates call for a new one. It waits if another Hub has just replaced this one's, so
// that two whose clocks disagree do not sign without pause.
func (r *hostTrustRenewal) aged(ca pki.Fingerprint, entry *trustedCA) bool {
	now, status := r.source.now(), pki.Status{SignedAt: entry.SignedAt, Life: entry.Life.Duration()}
	if own := r.signed[ca]; !entry.SignedAt.Equal(own) && !elapsed(own, now, refreshInterval) {
		return false
	}
	return !status.Current(now) || !status.Current(now.Add(r.life+pki.CRLLead(r.life)))
}

// crlLife also covers the certificates from before cert_lifetime was lowered.
func (r *hostTrustRenewal) crlLife(ctx context.Context) (time.Duration, error) {
	longest := r.life
	if store, ok := r.store.(ports.HostExpiry); ok {
		last, err := store.LastHostExpiry(ctx)
		if err != nil {
			return 0, err
		}
		longest = max(longest, min(last.Sub(r.source.now()), maxCRLLife))
	}
	return longest + 2*pki.CRLLead(longest), nil
}
