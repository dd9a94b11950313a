package ca

import (
	"context"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

func (s *SigningKeys) cas() purpose[record, *caKey] {
	return purpose[record, *caKey]{
		SigningKeys: s, name: ForCA, noun: "CA", doc: s.source.record, list: func(r *record) *keyList[*caKey] { return &r.CAs },
		replaced: Former, activate: s.activateCA, checkUnused: s.checkNoAgents,
		retireFix: "wait for them, or revoke them; with --force each needs a new token",
	}
}

// RequestCA makes the next CA's key, and returns a PEM request for a root to sign.
// With no store given, the key is made in the current CA's.
func (s *SigningKeys) RequestCA(ctx context.Context, by audit.Origin, store ports.KeyStore) ([]byte, error) {
	return s.RequestNamedCA(ctx, by, store, ForCA, "")
}

// RequestNamedCA is RequestCA for either kind of CA, whose current key's store is the default.
func (s *SigningKeys) RequestNamedCA(ctx context.Context, by audit.Origin, store ports.KeyStore, purpose Purpose, name string) ([]byte, error) {
	if purpose != ForCA && purpose != ForWorkloadCA {
		return nil, fault.Usage.Errorf("the purpose %.40q is no kind of CA", purpose).Code(fault.Malformed).Hint("give ca or workload-ca")
	}
	v := s.source.view()
	replaced := v.current.key
	if current := v.workloads.CAs.at(Current); purpose == ForWorkloadCA && current != nil {
		replaced = &localKey{id: current.id()}
	}
	store, err := s.chooseStore(by, store, replaced)
	if err != nil {
		return nil, err
	}
	return Request(ctx, s.keys, s.ring, store, name)
}

// PrepareCA tries out a CA and makes it the next, in place of any that was prepared before.
// With no key given it looks in the ring, where RequestCA and Request leave one.
func (s *SigningKeys) PrepareCA(ctx context.Context, by audit.Origin, chainPEM []byte, ref ports.KeyRef) error {
	certs, err := pki.ReadCertificates("chain.pem", chainPEM)
	if err != nil {
		return err
	}
	if err := s.checkRef(by, ref); err != nil {
		return err
	}
	chain, key, err := openSupplied(ctx, s.keys, s.ring, certs, ref, s.source.now())
	if err != nil {
		return err
	}
	if err := (pki.Issuer{Chain: chain, Key: key}).TryOut(s.source.TrustDomain(), s.source.hosts, s.source.now()); err != nil {
		return err
	}
	return s.cas().prepare(ctx, by, newCAKey(chain, Prepared), key)
}

// SwitchCA publishes the succession to the prepared CA, and makes that CA current. It first waits
// a little for the connected hosts that export a bundle without it.
func (s *SigningKeys) SwitchCA(ctx context.Context, by audit.Origin) error {
	s.awaitBundle(ctx)
	return s.cas().switchKey(ctx, by)
}

// RetireCA stops serving and accepting a former CA, or with a zero pin all of them.
// Unless forced, it refuses while an agent is on one.
func (s *SigningKeys) RetireCA(ctx context.Context, by audit.Origin, pin pki.Fingerprint, force bool) error {
	return s.cas().retire(ctx, by, pin, force)
}

func (s *SigningKeys) activateCA(_ context.Context, r *record, v *view, old, next *caKey) error {
	// Try it out again, since it may have been prepared long ago, or by a Hub with other host names.
	if err := v.ca(next.pin()).TryOut(r.TrustDomain, s.source.hosts, s.source.now()); err != nil {
		return err
	}
	succession, err := policy.NewCASuccession(old.pin(), next.pin(), v.signer)
	r.Successions = append(r.Successions, succession)
	return err
}

// checkNoAgents counts expired agents too, since they can still come back.
func (s *SigningKeys) checkNoAgents(ctx context.Context, ca *caKey, fix string) error {
	now := s.source.now()
	counts, err := s.agents.Census(ctx, now, now)
	if count := counts.ByCA[ca.pin()]; err == nil && count > 0 {
		return fault.Usage.Errorf("the %s %s still has agents on it: %d", ca.Stage, ca, count).Code(fault.Conflict).
			Hint("`scout-hub ca status` names them; %s", fix)
	}
	return err
}

func (s *SigningKeys) signers() purpose[record, *signerKey] {
	return purpose[record, *signerKey]{
		SigningKeys: s, name: ForSigner, noun: "policy signer", doc: s.source.record, list: func(r *record) *keyList[*signerKey] { return &r.Signers },
		replaced: Retired, activate: s.activateSigner, checkUnused: func(context.Context, *signerKey, string) error { return nil },
	}
}

// PrepareSigner makes a key the next policy signer, in place of any that was prepared before.
// With no key given it makes one: in the store given, or else in the current signer's.
func (s *SigningKeys) PrepareSigner(ctx context.Context, by audit.Origin, store ports.KeyStore, ref ports.KeyRef) error {
	key, err := s.openOrCreate(ctx, by, store, ref, s.source.view().signer)
	if err != nil {
		return err
	}
	if _, err := policy.NewSignerSuccession(key.Public(), key); fault.KindOf(err) == fault.KeyStore {
		return err
	} else if err != nil {
		return fault.Usage.Errorf("the key cannot sign a policy: %w", err).Code(fault.Malformed).Hint("a policy signer's key is P-384")
	}
	return s.signers().prepare(ctx, by, newSignerKey(key, Prepared), key)
}

// SwitchSigner publishes the succession to the prepared signer, which signs the policy and
// the CA successions again. The old signer is not needed after that.
func (s *SigningKeys) SwitchSigner(ctx context.Context, by audit.Origin) error {
	return s.signers().switchKey(ctx, by)
}

// activateSigner lists the signers' successions first, and then the CAs' under the new signer.
// A host then reaches the current pins in one pass, from any earlier CA and signer.
func (s *SigningKeys) activateSigner(_ context.Context, r *record, v *view, _, next *signerKey) error {
	signer := v.key(next.id())
	succession, err := policy.NewSignerSuccession(signer.public, v.signer)
	if err != nil {
		return err
	}
	signers, _ := r.Signers.split()
	r.Successions = append(r.Successions[:len(signers)-1], succession)
	for cas, _ := r.CAs.split(); len(cas) > 1; cas = cas[1:] {
		if succession, err = policy.NewCASuccession(cas[0].pin(), cas[1].pin(), signer); err != nil {
			return err
		}
		r.Successions = append(r.Successions, succession)
	}
	first := s.source.policy.Get()
	err = first.sign(signer, s.source.view(), s.source.now(), s.source.earliest())
	r.FirstPolicy = first.Signed
	return err
}
