package ca

import (
	"context"
	"crypto/x509"
	"slices"
	"time"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// SupplyErrors are the reasons for which Supply would refuse a CA, by the input that is at fault.
type SupplyErrors struct{ Certs, Key, Hosts, TrustDomain error }

// CheckSupply tries a CA out as Supply does, but saves nothing and goes on after an error. The certificates, the
// hosts and the trust domain may each be missing. It then leaves out the checks that need them.
func CheckSupply(ctx context.Context, keys ports.Keys, ring ports.KeyRing, plan Plan, certs []*x509.Certificate, ref ports.KeyRef, now time.Time) (errs SupplyErrors) {
	if len(certs) == 0 && len(ref) == 0 {
		return errs
	}
	key, err := openSuppliedKey(ctx, keys, ring, certs, ref)
	if err != nil || len(certs) == 0 {
		return SupplyErrors{Key: err, Certs: pki.CheckHasCA(certs, now)}
	}
	chain, err := pki.BestChain(key.Public(), certs, now)
	if !slices.ContainsFunc(certs, func(cert *x509.Certificate) bool { return pki.SameKey(key.Public(), cert.PublicKey) }) {
		return SupplyErrors{Key: err, Certs: pki.CheckHasCA(certs, now)}
	} else if err != nil {
		return SupplyErrors{Certs: err}
	}
	errs.Hosts = chain.CheckHosts(plan.Hosts)
	if !plan.TrustDomain.IsZero() {
		errs.TrustDomain = chain.CheckTrustDomain(plan.TrustDomain)
	}
	namesFit := errs == SupplyErrors{} && !plan.TrustDomain.IsZero()
	if errs.Certs = chain.CheckComplete(certs); errs.Certs != nil {
		return errs
	}
	if namesFit {
		errs.Certs = pki.Issuer{Chain: chain, Key: key}.TryOut(plan.TrustDomain, plan.Hosts, now)
	} else {
		errs.Certs = pki.CheckHasCA(chain, now)
	}
	return errs
}
