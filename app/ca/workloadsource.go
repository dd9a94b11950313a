package ca

import (
	"cmp"
	"context"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
)

// errNoWorkloadKey is a 503, so that a host tries another Hub.
var errNoWorkloadKey = fault.Unreachable.Errorf("this Hub lacks a key that workloads need").Code(fault.Unavailable).
	Hint("`scout-hub key list` shows which Hubs hold each key; the first `scout-hub workload add` makes them")

// WorkloadIssuer is the current workload CA. It fails with the code fault.Unavailable if this Hub lacks its key.
func (s *Source) WorkloadIssuer() (pki.Issuer, error) {
	v := s.view()
	ca := v.workloads.CAs.at(Current)
	if ca == nil || !v.key(ca.id()).isOpen() {
		return pki.Issuer{}, errNoWorkloadKey
	}
	return v.workloadIssuer(ca), nil
}

// WorkloadChain is the current workload CA's, or else that of the one which the first rule will take. It may be nil.
func (s *Source) WorkloadChain() pki.Chain {
	cas := s.view().workloads.CAs
	if ca := cmp.Or(cas.at(Current), cas.at(Prepared)); ca != nil {
		return ca.Chain
	}
	return nil
}

// WorkloadIssuers are the workload CAs that are not retired, oldest first. One whose key
// this Hub lacks fails to sign, with the code fault.Unavailable.
func (s *Source) WorkloadIssuers() (issuers []pki.Issuer) {
	v := s.view()
	for _, ca := range v.workloads.CAs {
		if ca.Stage != Retired {
			issuers = append(issuers, v.workloadIssuer(ca))
		}
	}
	return issuers
}

func (v *view) workloadIssuer(ca *workloadCA) pki.Issuer {
	return pki.Issuer{Chain: ca.Chain, Key: v.key(ca.id())}
}

// WorkloadBundle is the bundle under the current policy signer. It fails with the code fault.Unavailable while there is none.
func (s *Source) WorkloadBundle() (workload.SignedBundle, error) {
	switch v := s.view(); v.workloads.Signer {
	case v.signer.id:
		return v.workloads.Bundle, nil
	case pki.Fingerprint{}:
		return "", errNoWorkloadKey
	}
	return "", errCannotSign
}

// BundleVersion is the version of WorkloadBundle, or 0 in a deployment without one.
func (s *Source) BundleVersion() int64 { return s.view().workloads.Version }

// SignWorkloadToken signs a JWT-SVID with the current token key, by the settings jwt_issuer and jwt_lifetime.
// It fails with the code fault.Unavailable if this Hub lacks the key.
func (a *Authority) SignWorkloadToken(ctx context.Context, id spiffeid.ID, audience []string) (workload.Token, error) {
	v := a.view()
	k := v.workloads.TokenKeys.at(Current)
	if k == nil || !v.key(k.id()).isOpen() {
		return "", errNoWorkloadKey
	}
	current := a.config.Settings()
	profile := workload.TokenProfile{
		ID: id, Audience: audience, Issuer: current.JWTIssuer, Life: cmp.Or(current.JWTLifetime.Duration(), settings.JWTLifetime().Default),
	}
	if span.Span(profile.Life) > k.LongestLife {
		if err := a.recordTokenLife(ctx, k.id(), span.Span(profile.Life)); err != nil {
			return "", err
		}
	}
	key := v.key(k.id())
	token, err := profile.Sign(key, a.now())
	if !key.signed(err) {
		return "", errCannotSign
	}
	return token, nil
}

// recordTokenLife runs before a key's first token, and again only if the setting rises.
func (s *Source) recordTokenLife(ctx context.Context, id pki.Fingerprint, life span.Span) error {
	defer s.publish()
	return s.workloads.Update(ctx, func(r *workloadRecord) ([]audit.Event, error) {
		switch k := r.TokenKeys.at(Current); {
		case k == nil || k.id() != id: // another Hub has just switched
			return nil, errCannotSign
		case k.LongestLife >= life:
			return nil, state.ErrUnchanged
		default:
			k.LongestLife = life
			return nil, nil
		}
	})
}
