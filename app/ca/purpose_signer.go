package ca

import (
	"context"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

func (s *SigningKeys) signers() purpose[record, *signerKey] {
	return purpose[record, *signerKey]{
		SigningKeys: s, name: "signer", noun: "policy signer", doc: s.source.record, list: func(r *record) *keyList[*signerKey] { return &r.Signers },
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
func (s *SigningKeys) activateSigner(r *record, v *view, _, next *signerKey) error {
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
	err = first.sign(signer, s.source.view(), s.source.now())
	r.FirstPolicy = first.Signed
	return err
}
