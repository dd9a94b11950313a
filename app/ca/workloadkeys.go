package ca

import (
	"context"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// EnsureWorkloadKeys gives the deployment a workload CA and a token key, unless it has them. It takes
// one that an operator has prepared, and otherwise makes one in the store of the Hub's CA.
func (s *SigningKeys) EnsureWorkloadKeys(ctx context.Context, by audit.Origin) error {
	s.creating.Lock()
	defer s.creating.Unlock()
	if err := s.source.load(ctx); err != nil || s.source.view().workloads.complete() {
		return err
	}
	first, err := s.firstKeys(ctx, by)
	if kind := fault.KindOf(err); kind == fault.KeyStore || kind == fault.LocalState {
		// Clients see no error of these kinds, and the admin needs the cause.
		return fault.Usage.Errorf("the Hub cannot make the workloads' keys: %w", err).Code(fault.Conflict)
	} else if err != nil {
		return err
	}
	err = s.source.workloads.Update(ctx, func(r *workloadRecord) ([]audit.Event, error) {
		if r.complete() { // another Hub came first
			return nil, state.ErrUnchanged
		}
		if len(r.CAs) == 0 {
			r.CAs = first.CAs
		}
		if len(r.TokenKeys) == 0 {
			r.TokenKeys = first.TokenKeys
		}
		if !r.CAs.start() || !r.TokenKeys.start() {
			return nil, errKeysChanged
		}
		event := by.Did("key.create", s.source.now(), "%s, %s", r.CAs.at(Current), r.TokenKeys.at(Current))
		return []audit.Event{event}, s.source.signBundle(ctx, r)
	})
	if err == nil {
		_ = s.refresh(ctx) // the keys are stored, and the next refresh opens them
	}
	return err
}

// start makes the prepared key current, unless one is. It reports false if the list is empty.
func (l keyList[K]) start() bool {
	if used, prepared := l.split(); len(used) == 0 && len(prepared) > 0 {
		prepared[0].entry().Stage = Current
	}
	return len(l) > 0
}

// firstKeys makes a key, and saves it in the ring, for each purpose that has none.
func (s *SigningKeys) firstKeys(ctx context.Context, by audit.Origin) (first workloadRecord, _ error) {
	stored := s.source.view().workloads
	// The token key comes first, since some stores refuse it.
	if len(stored.TokenKeys) == 0 {
		key, err := s.makeTokenKey(ctx, by, "")
		if err == nil {
			first.TokenKeys, err = keyList[*tokenKey]{newTokenKey(key)}, saveKey(s.ring, key)
		}
		if err != nil {
			return first, err
		}
	}
	if len(stored.CAs) == 0 {
		ca, key, err := s.makeWorkloadCA(ctx, by, "")
		if err != nil {
			return first, err
		}
		first.CAs = keyList[*workloadCA]{ca}
		return first, saveKey(s.ring, key)
	}
	return first, nil
}

func (s *SigningKeys) makeWorkloadCA(ctx context.Context, by audit.Origin, store ports.KeyStore) (*workloadCA, ports.Key, error) {
	v := s.source.view()
	key, err := s.openOrCreate(ctx, by, store, nil, replacedKey(v, v.workloads.CAs))
	if err != nil {
		return nil, nil, err
	}
	chain, err := pki.NewWorkloadCA(v.TrustDomain, key, s.source.now())
	if err != nil {
		return nil, nil, err
	}
	return newWorkloadCA(chain, chain.CA()), key, nil
}

func (s *SigningKeys) makeTokenKey(ctx context.Context, by audit.Origin, store ports.KeyStore) (ports.Key, error) {
	v := s.source.view()
	store, err := s.chooseStore(by, store, replacedKey(v, v.workloads.TokenKeys))
	if err != nil {
		return nil, err
	}
	stores, ok := s.keys.(ports.RSAKeys)
	if !ok {
		return nil, fault.Internal.Errorf("these key stores make no RSA keys")
	}
	return stores.CreateRSA(ctx, store, s.ring.Owner())
}

// replacedKey is the key in whose store the next one is made: the current one, or before the first, the Hub's CA's.
func replacedKey[K signingKey](v *view, list keyList[K]) *localKey {
	if used, _ := list.split(); len(used) > 0 {
		return v.key(used.at(Current).entry().id())
	}
	return v.current.key
}
