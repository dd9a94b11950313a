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
	var token *tokenKey
	var ca *workloadCA
	err := s.source.workloads.Update(ctx, func(r *workloadRecord) (_ []audit.Event, err error) {
		if r.complete() { // another Hub came first
			return nil, state.ErrUnchanged
		}
		// The token key comes first, since some stores refuse it.
		if len(r.TokenKeys) == 0 {
			if token == nil {
				if token, err = saved(s.ring)(s.makeTokenKey(ctx, by, "", nil)); err != nil {
					return nil, err
				}
			}
			r.TokenKeys = keyList[*tokenKey]{token}
		}
		if len(r.CAs) == 0 {
			if ca == nil {
				var key ports.Key
				if ca, key, err = s.makeWorkloadCA(ctx, by, "", nil); err != nil {
					return nil, err
				}
				if err := saveKey(s.ring, key); err != nil {
					return nil, err
				}
			}
			r.CAs = keyList[*workloadCA]{ca}
		}
		r.TokenKeys[0].Stage, r.CAs[0].Stage = r.TokenKeys.firstStage(), r.CAs.firstStage()
		event := by.Did("key.create", s.source.now(), "%s, %s", r.CAs.at(Current), r.TokenKeys.at(Current))
		return []audit.Event{event}, s.source.signBundle(ctx, r)
	})
	if err == nil {
		_ = s.refresh(ctx) // the keys are stored, and the next refresh opens them
	}
	return err
}

// firstStage is the stage of a list's first key once the list is in use.
func (l keyList[K]) firstStage() Stage {
	if stage := l[0].entry().Stage; stage != Prepared {
		return stage
	}
	return Current
}

func saved(ring ports.KeyRing) func(*tokenKey, ports.Key, error) (*tokenKey, error) {
	return func(k *tokenKey, key ports.Key, err error) (*tokenKey, error) {
		if err != nil {
			return nil, err
		}
		return k, saveKey(ring, key)
	}
}

// replacedKey is the key in whose store the next one is made: the current one, or before the first, the Hub's CA's.
func replacedKey[K signingKey](v *view, list keyList[K]) *localKey {
	for _, k := range list {
		if k.entry().Stage == Current {
			return v.key(k.entry().id())
		}
	}
	return v.current.key
}

func (s *SigningKeys) makeWorkloadCA(ctx context.Context, by audit.Origin, store ports.KeyStore, ref ports.KeyRef) (*workloadCA, ports.Key, error) {
	v := s.source.view()
	key, err := s.openOrCreate(ctx, by, store, ref, replacedKey(v, v.workloads.CAs))
	if err != nil {
		return nil, nil, err
	}
	chain, err := pki.NewWorkloadCA(v.TrustDomain, key, s.source.now())
	if err != nil {
		return nil, nil, err
	}
	return newWorkloadCA(chain, chain.CA()), key, pki.Issuer{Chain: chain, Key: key}.TryOutForWorkloads(v.TrustDomain, s.source.now())
}

func (s *SigningKeys) makeTokenKey(ctx context.Context, by audit.Origin, store ports.KeyStore, _ ports.KeyRef) (*tokenKey, ports.Key, error) {
	v := s.source.view()
	store, err := s.chooseStore(by, store, replacedKey(v, v.workloads.TokenKeys))
	if err != nil {
		return nil, nil, err
	}
	stores, ok := s.keys.(ports.RSAKeys)
	if !ok {
		return nil, nil, fault.Internal.Errorf("these key stores make no RSA keys")
	}
	key, err := stores.CreateRSA(ctx, store, s.ring.Owner())
	if err != nil {
		return nil, nil, err
	}
	return newTokenKey(key), key, nil
}
