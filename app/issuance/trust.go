package issuance

import (
	"context"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

// catchUpTimeout is how long a request waits for a renewal before it takes the lists as they are.
const catchUpTimeout = 3 * time.Second

var errNoCRL = fault.Unreachable.Errorf("this Hub has no current CRL of a workload CA").Code(fault.Unavailable).
	Hint("try again shortly; `scout-hub key list` shows which Hubs hold the CA's key, and can sign one")

// Trust returns the bundle and the CRLs. A list that cannot be renewed is served as it is, or a
// lost key would keep hosts from the bundle that replaces it.
func (s *Service) Trust(ctx context.Context) (workload.Trust, error) {
	if !s.inUse() {
		return workload.Trust{}, fault.Usage.Errorf("the deployment has no workloads").Code(fault.NotFound).Hint("add one with `scout-hub workload add`")
	}
	latest := s.latestCRLs(ctx)
	bundle, err := s.Authority.WorkloadBundle()
	if err != nil {
		return workload.Trust{}, err
	}
	trust := workload.Trust{Bundle: bundle}
	for _, issuer := range s.Authority.WorkloadIssuers() {
		list := latest.of(issuer.Chain.Pin())
		if list == nil {
			return workload.Trust{}, errNoCRL
		}
		trust.CRLs = append(trust.CRLs, list.DER)
	}
	return trust, nil
}

// CRL returns a workload CA's list as DER, unless it is out of date or known to lack a revocation.
// It fails with ports.ErrNotFound for any other CA.
func (s *Service) CRL(ctx context.Context, ca pki.Fingerprint) ([]byte, error) {
	for _, issuer := range s.Authority.WorkloadIssuers() {
		if issuer.Chain.Pin() != ca {
			continue
		}
		latest := s.latestCRLs(ctx)
		if list := latest.of(ca); list != nil && !latest.incomplete[ca] && list.status().Current(s.Now()) {
			return list.DER, nil
		}
		return nil, errNoCRL
	}
	return nil, ports.ErrNotFound
}

// CRLs returns the list of each workload CA that is not retired, as CRL does.
func (s *Service) CRLs(ctx context.Context) (lists [][]byte, err error) {
	for _, issuer := range s.Authority.WorkloadIssuers() {
		list, err := s.CRL(ctx, issuer.Chain.Pin())
		if err != nil {
			return nil, err
		}
		lists = append(lists, list)
	}
	return lists, nil
}

// latestCRLs has every revocation made so far, if the database and the keys work. Run logs it if they do not.
func (s *Service) latestCRLs(ctx context.Context) *crlSet {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	_ = s.RenewCRLs(ctx)
	return s.crls.latest.Load()
}
