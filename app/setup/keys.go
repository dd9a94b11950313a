package setup

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// watchedKeys remembers what a setup did with keys, so that a refused one can say which input
// was at fault, and leaves no key in a token or the ring.
type watchedKeys struct {
	ports.Keys
	opened ports.Key
	// trialOver is set once a key is asked for, which comes after a supplied CA's trial.
	trialOver bool
	made      []ports.Key
}

func (k *watchedKeys) Open(ctx context.Context, ref ports.KeyRef) (ports.Key, error) {
	key, err := k.Keys.Open(ctx, ref)
	if err == nil {
		k.opened = key
	}
	return key, err
}

func (k *watchedKeys) Create(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) (ports.Key, error) {
	k.trialOver = true
	key, err := k.Keys.Create(ctx, store, owner)
	if err == nil {
		k.made = append(k.made, key)
	}
	return key, err
}

// blame marks the failure of a setup with a supplied CA, if it was that CA's.
func (k *watchedKeys) blame(err error, certs []*x509.Certificate) error {
	if k.trialOver {
		return err
	}
	matches := func(cert *x509.Certificate) bool { return pki.SameKey(k.opened.Public(), cert.PublicKey) }
	return BadCA{err, k.opened == nil || !slices.ContainsFunc(certs, matches)}
}

func (k *watchedKeys) discard(ctx context.Context, ring ports.SetupRing) (err error) {
	for _, key := range k.made {
		err = errors.Join(err, ring.Remove(pki.KeyFingerprint(key.Public())), k.Delete(ctx, key.Ref()))
	}
	return err
}
