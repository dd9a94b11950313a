package ca

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// Source gives the deployment's current CAs, pins and policy, from memory.
type Source struct {
	hosts     []string
	pkiURL    string
	now       func() time.Time
	earliest  func() time.Time
	record    *state.Document[record]
	policy    *state.Document[policyRecord]
	workloads *state.Document[workloadRecord]
	failures  atomic.Int64
	queues    signQueues
	published atomic.Pointer[view]
	// bundleUnsigned is set until this Hub has signed the bundle that it found at its start, so that its version rises after a restore.
	bundleUnsigned atomic.Bool

	// publishing is never held across I/O or a signature.
	publishing sync.Mutex
	listeners  []func(policy.Signed)
}

func openSource(ctx context.Context, config Config) (_ *Source, err error) {
	s := &Source{hosts: config.Hosts, now: config.Now, earliest: config.Earliest}
	if s.earliest == nil {
		s.earliest = s.now
	}
	if s.record, err = openRecord(ctx, config.Store); errors.Is(err, ports.ErrNotFound) {
		return nil, fault.LocalState.Errorf("the deployment was %w", err).Hint("make one with `scout-hub init`, or `scout-hub serve --setup`")
	} else if err != nil {
		return nil, err
	}
	if s.policy, err = openDocument[policyRecord](ctx, config.Store, policyDocument); err != nil {
		return nil, err
	}
	if s.workloads, err = openDocument[workloadRecord](ctx, config.Store, workloadDocument); err != nil {
		return nil, err
	}
	s.bundleUnsigned.Store(s.workloads.Version() > 0)
	if len(s.hosts) == 0 {
		s.hosts = s.record.Get().Hosts
	}
	if s.hosts, err = ParseHosts(s.hosts); err != nil {
		return nil, err
	}
	s.pkiURL = config.PKIURL(s.hosts[0])
	s.published.Store(&view{})
	s.publish()
	return s, nil
}

func (s *Source) view() *view { return s.published.Load() }

// load reads the documents from the database, and publishes them.
func (s *Source) load(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	defer s.publish()
	return errors.Join(s.record.Refresh(ctx), s.policy.Refresh(ctx), s.workloads.Refresh(ctx))
}

// Hosts are the names and addresses in this Hub's certificates.
func (s *Source) Hosts() []string { return s.hosts }

// TrustDomain is the deployment's.
func (s *Source) TrustDomain() spiffeid.TrustDomain { return s.view().TrustDomain }

// Secret is the deployment's.
func (s *Source) Secret() []byte { return s.view().Secret }

// Issuer is the named CA if it is not retired and this Hub has its key, and otherwise the current one.
func (s *Source) Issuer(named pki.Fingerprint) pki.Issuer { return s.view().caOrCurrent(named).Issuer }

// Accepted are the CAs that are not retired.
func (s *Source) Accepted() []*x509.Certificate { return s.view().accepted }

// Certificates are the chains of the CAs that are not retired, the current CA's first, as PEM.
func (s *Source) Certificates() []byte {
	v := s.view()
	certs := slices.Clone(v.current.Chain)
	for _, ca := range v.issuers {
		for _, cert := range ca.Chain {
			if !slices.ContainsFunc(certs, cert.Equal) {
				certs = append(certs, cert)
			}
		}
	}
	return pki.EncodeCertificates(certs...)
}

// Pins are those of the current CA and signer.
func (s *Source) Pins() policy.Pins {
	v := s.view()
	return policy.Pins{CA: v.current.pin, Signer: v.signer.id}
}

// Successions lead from every earlier CA and signer to the current ones, in order.
func (s *Source) Successions() []policy.Succession { return s.view().Successions }

// Policy is the current signer's latest policy, with that signer's key.
func (s *Source) Policy() message.SignedPolicy { return s.view().policy.SignedPolicy }

// PolicyVersion is the version of Policy.
func (s *Source) PolicyVersion() int64 { return s.view().policy.content.Version }

// Rules are those of Policy.
func (s *Source) Rules() policy.Rules { return s.view().policy.content.Rules }

// OnPolicy calls listener with each later policy, in order, whichever Hub signed it. The listener must not block.
func (s *Source) OnPolicy(listener func(policy.Signed)) {
	s.publishing.Lock()
	defer s.publishing.Unlock()
	s.listeners = append(s.listeners, listener)
}
