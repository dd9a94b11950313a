package ca

import (
	"cmp"
	"context"
	"crypto/x509"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/workload"
)

// PublishedBundle is the bundle for verifiers outside the fleet. It fails with the code fault.NotFound while there is none.
func (a *Authority) PublishedBundle() (workload.Published, error) {
	v := a.view()
	if v.workloads.Version == 0 {
		return workload.Published{}, fault.Usage.Errorf("this deployment has no keys for workloads").Code(fault.NotFound).
			Hint("the first `scout-hub workload add` makes them")
	}
	return workload.Published{Bundle: v.bundleOf(v.workloads), Issuer: a.TokenIssuer()}, nil
}

// TokenIssuer is the setting jwt_issuer.
func (a *Authority) TokenIssuer() string { return a.config.Settings().JWTIssuer }

// bundleOf lists the keys that are not retired.
func (v *view) bundleOf(r workloadRecord) workload.Bundle {
	bundle := workload.Bundle{TrustDomain: v.TrustDomain, Version: r.Version}
	for _, ca := range r.CAs {
		if ca.Stage != Retired {
			bundle.Anchors = append(bundle.Anchors, ca.Anchor)
		}
	}
	for _, k := range r.TokenKeys {
		if k.Stage != Retired {
			der, _ := x509.MarshalPKIXPublicKey(k.Key.PublicKey) // it was read from PEM
			bundle.TokenKeys = append(bundle.TokenKeys, workload.TokenKey{ID: workload.TokenKeyID(k.Key.PublicKey), Key: der})
		}
	}
	return bundle
}

// signBundle signs a record's keys, with a version above every one that this Hub has seen.
func (s *Source) signBundle(ctx context.Context, r *workloadRecord) error {
	// Read the signer after the record, so that a replaced signer never overwrites its successor's bundle.
	if err := s.record.Refresh(ctx); err != nil {
		return err
	}
	v := s.publish()
	r.Version = max(r.Version+1, v.highestBundle+1, s.earliest().UnixMilli())
	for _, ca := range r.CAs {
		ca.Since = cmp.Or(ca.Since, r.Version)
	}
	for _, k := range r.TokenKeys {
		k.Since = cmp.Or(k.Since, r.Version)
	}
	signed, err := v.bundleOf(*r).Sign(v.signer)
	if err == nil {
		_, err = signed.Verify(v.signer.public)
	}
	if !v.signer.signed(err) {
		return errCannotSign
	}
	r.Bundle, r.Signer = signed, v.signer.id
	return nil
}

// bundleDue holds after a signer's switch, and after a database failover that lost the bundle that hosts hold.
func (s *Source) bundleDue(r workloadRecord) bool {
	v := s.view()
	return r.Version > 0 && (r.Signer != v.signer.id || r.Version < v.highestBundle || s.bundleUnsigned.Load())
}

// renewBundle signs the bundle again if that is due. A deployment without one stays without.
func (s *Source) renewBundle(ctx context.Context) error {
	if v := s.view(); !v.signer.works() || !s.bundleDue(v.workloads) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, signTimeout)
	defer cancel()
	defer s.publish()
	err := s.workloads.Update(ctx, func(r *workloadRecord) ([]audit.Event, error) {
		if !s.bundleDue(*r) {
			return nil, state.ErrUnchanged
		}
		return nil, s.signBundle(ctx, r)
	})
	if err == nil {
		s.bundleUnsigned.Store(false)
	}
	return err
}
