package ca

import (
	"context"
	"fmt"
	"strings"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Purpose is what a signing key is for.
type Purpose string

// The purposes.
const (
	ForCA         Purpose = "ca"
	ForSigner     Purpose = "signer"
	ForWorkloadCA Purpose = "workload-ca"
	ForTokens     Purpose = "jwt"
)

const (
	maxNamedHosts = 5
	// switchDelay is how long another Hub may go on with a key that was replaced.
	switchDelay = 2 * time.Second
)

// replacement is a purpose, whatever the type of its keys.
type replacement interface {
	switchKey(ctx context.Context, by audit.Origin) error
	retire(ctx context.Context, by audit.Origin, pin pki.Fingerprint, force bool) error
}

// workloadPurpose returns one of the workloads' two purposes. Unless forced, its switch waits for the hosts.
func (s *SigningKeys) workloadPurpose(name Purpose, force bool) (replacement, error) {
	switch name {
	case ForWorkloadCA:
		return s.workloadCAs(force), nil
	case ForTokens:
		return s.tokenKeys(force), nil
	default:
		return nil, errPurpose(name)
	}
}

func errPurpose(name Purpose) error {
	return fault.Usage.Errorf("%.40q is not the purpose of a workload key", name).Code(fault.Malformed).
		Hint("give workload-ca or jwt; `scout-hub ca` and `scout-hub signer` replace the other keys")
}

func (s *SigningKeys) workloadCAs(force bool) purpose[workloadRecord, *workloadCA] {
	return purpose[workloadRecord, *workloadCA]{
		SigningKeys: s, name: ForWorkloadCA, noun: "workload CA", doc: s.source.workloads,
		list:     func(r *workloadRecord) *keyList[*workloadCA] { return &r.CAs },
		replaced: Former, forced: force, checkUnused: s.checkNoCertificates, publish: s.source.signBundle,
		retireFix: "wait until then; with --force, their services are refused until they renew",
		activate: func(ctx context.Context, r *workloadRecord, v *view, _, next *workloadCA) error {
			if err := v.workloadIssuer(next).TryOutForWorkloads(v.TrustDomain, s.source.now()); err != nil || force {
				return err
			}
			if s.checkNames != nil {
				if err := s.checkNames(ctx, next.Chain); err != nil {
					return err
				}
			}
			return s.checkDelivered(ctx, next, next.Since, r.Version)
		},
	}
}

func (s *SigningKeys) tokenKeys(force bool) purpose[workloadRecord, *tokenKey] {
	return purpose[workloadRecord, *tokenKey]{
		SigningKeys: s, name: ForTokens, noun: "token key", doc: s.source.workloads,
		list:     func(r *workloadRecord) *keyList[*tokenKey] { return &r.TokenKeys },
		replaced: Former, forced: force, checkUnused: s.checkNoTokens, publish: s.source.signBundle,
		retireFix: "wait until then; with --force, those tokens are refused",
		activate: func(ctx context.Context, r *workloadRecord, _ *view, old, next *tokenKey) error {
			if old != nil {
				old.ReplacedAt = s.source.now().UTC()
			}
			if force {
				return nil
			}
			return s.checkDelivered(ctx, next, next.Since, r.Version)
		},
	}
}

// NextKey is what an operator chooses for the next workload CA or token key. With neither a store
// nor a chain, it is made in the store of the key that it replaces, or else of the Hub's CA.
type NextKey struct {
	Store ports.KeyStore
	// Chain is a company's CA, as PEM. Without Key, its key is in the ring, where Request leaves one.
	Chain []byte
	Key   ports.KeyRef
}

// PrepareKey makes a workload CA or a token key the next, in place of any that was prepared before, and adds it to the bundle.
func (s *SigningKeys) PrepareKey(ctx context.Context, by audit.Origin, name Purpose, next NextKey) error {
	if err := s.source.load(ctx); err != nil {
		return err
	}
	switch supplied := len(next.Chain) > 0; {
	case name != ForWorkloadCA && name != ForTokens:
		return errPurpose(name)
	case supplied && (name == ForTokens || next.Store != "") || !supplied && len(next.Key) > 0:
		return fault.Usage.Errorf("the next key is either made, or supplied as a workload CA with its certificate").Code(fault.Malformed).
			Hint("give --key-store, or else for workload-ca --ca-cert (with --ca-key, unless `scout-hub ca csr` made the key)")
	case supplied:
		return s.prepareCompanyCA(ctx, by, next)
	case name == ForTokens:
		key, err := s.makeTokenKey(ctx, by, next.Store)
		if err != nil {
			return err
		}
		return s.tokenKeys(false).prepare(ctx, by, newTokenKey(key), key)
	}
	ca, key, err := s.makeWorkloadCA(ctx, by, next.Store)
	if err != nil {
		return err
	}
	return s.workloadCAs(false).prepare(ctx, by, ca, key)
}

func (s *SigningKeys) prepareCompanyCA(ctx context.Context, by audit.Origin, next NextKey) error {
	certs, err := pki.ReadCertificates("chain.pem", next.Chain)
	if err != nil {
		return err
	}
	if err := s.checkRef(by, next.Key); err != nil {
		return err
	}
	chain, key, err := openSupplied(ctx, s.keys, s.ring, certs, next.Key, s.source.now())
	if err != nil {
		return err
	}
	issuer := pki.Issuer{Chain: chain, Key: key}
	if err := issuer.TryOutForWorkloads(s.source.TrustDomain(), s.source.now()); err != nil {
		return err
	}
	twin, err := issuer.Twin()
	if err != nil {
		return err
	}
	return s.workloadCAs(false).prepare(ctx, by, newWorkloadCA(chain, twin), key)
}

// BeforeWorkloadCA has check pass the next workload CA before a switch that is not forced. Call it before serving.
func (s *SigningKeys) BeforeWorkloadCA(check func(context.Context, pki.Chain) error) {
	s.checkNames = check
}

// SwitchKey makes the prepared workload CA or token key current. Unless forced, it refuses until
// the connected hosts that hold workloads have a bundle with it.
func (s *SigningKeys) SwitchKey(ctx context.Context, by audit.Origin, name Purpose, force bool) error {
	p, err := s.workloadPurpose(name, force)
	if err != nil {
		return err
	}
	return p.switchKey(ctx, by)
}

// RetireKey takes a former workload CA or token key out of the bundle, or with a zero pin all of
// that purpose. Unless forced, it refuses while something that one has signed is unexpired.
func (s *SigningKeys) RetireKey(ctx context.Context, by audit.Origin, name Purpose, pin pki.Fingerprint, force bool) error {
	p, err := s.workloadPurpose(name, force)
	if err != nil {
		return err
	}
	return p.retire(ctx, by, pin, force)
}

// checkDelivered goes by the hosts' last heartbeats. A version above the latest is from before a restore, and proves nothing.
func (s *SigningKeys) checkDelivered(ctx context.Context, key signingKey, since, latest int64) error {
	var behind int
	var names []string
	for agent, err := range s.agents.Members(ctx, ports.AgentFilter{}) {
		if err != nil {
			return err
		}
		beat := agent.Sighting.Heartbeat
		has := since <= beat.Workloads.Bundle && beat.Workloads.Bundle <= latest
		if has || beat.WorkloadCount == 0 || agent.IsRevoked() || s.connected != nil && !s.connected(agent.ID) {
			continue
		}
		if behind++; behind <= maxNamedHosts {
			names = append(names, fmt.Sprintf("%.80q", agent.Name))
		}
	}
	if behind == 0 {
		return nil
	}
	return fault.Usage.Errorf("cannot switch to the %s yet: connected hosts that lack the bundle with it: %d, such as %s", key, behind, strings.Join(names, ", ")).
		Code(fault.Conflict).Hint("wait for their next heartbeat; with --force, their services refuse what the key signs until they have the bundle")
}

func (s *SigningKeys) checkNoCertificates(ctx context.Context, ca *workloadCA, fix string) error {
	store, ok := s.agents.(ports.WorkloadCensus)
	if !ok {
		return fault.Internal.Errorf("this store cannot count the workloads' certificates")
	}
	count, last, err := store.CountWorkloadCertificates(ctx, ca.pin(), s.source.now())
	if err != nil || count == 0 {
		return err
	}
	return fault.Usage.Errorf("the %s %s still has unexpired certificates: %d, the last until %s", ca.Stage, ca, count, last.UTC().Format(time.RFC3339)).
		Code(fault.Conflict).Hint("%s", fix)
}

func (s *SigningKeys) checkNoTokens(_ context.Context, k *tokenKey, fix string) error {
	last := k.ReplacedAt.Add(k.LongestLife.Duration() + switchDelay)
	if k.LongestLife == 0 || s.source.now().After(last) {
		return nil
	}
	return fault.Usage.Errorf("the %s %s may have unexpired tokens until %s", k.Stage, k, last.Format(time.RFC3339)).Code(fault.Conflict).Hint("%s", fix)
}
