package setup

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// trackedKeys records which keys a bootstrap opened and created. If it fails, that tells which
// input was wrong, and which keys to delete.
type trackedKeys struct {
	ports.Keys
	opened ports.Key
	// caAccepted is set by the first Create, which comes only after a supplied CA has passed its checks.
	caAccepted bool
	created    []ports.Key
}

func (k *trackedKeys) Open(ctx context.Context, ref ports.KeyRef) (ports.Key, error) {
	key, err := k.Keys.Open(ctx, ref)
	if err == nil {
		k.opened = key
	}
	return key, err
}

func (k *trackedKeys) Create(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) (ports.Key, error) {
	k.caAccepted = true
	key, err := k.Keys.Create(ctx, store, owner)
	if err == nil {
		k.created = append(k.created, key)
	}
	return key, err
}

// asBadCA wraps an error in BadCA if the supplied CA caused it.
func (k *trackedKeys) asBadCA(err error, certs []*x509.Certificate) error {
	if k.caAccepted {
		return err
	}
	matches := func(cert *x509.Certificate) bool { return pki.SameKey(k.opened.Public(), cert.PublicKey) }
	return BadCA{err, k.opened == nil || !slices.ContainsFunc(certs, matches)}
}

func (k *trackedKeys) discard(ctx context.Context, ring ports.SetupRing) (err error) {
	for _, key := range k.created {
		err = errors.Join(err, ring.Remove(pki.KeyFingerprint(key.Public())), k.Delete(ctx, key.Ref()))
	}
	return err
}
