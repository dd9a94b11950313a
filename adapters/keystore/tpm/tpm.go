// Package tpm keeps keys in a TPM 2.0: made inside it, or sealed by it. The TPM stores
// nothing. The key file holds the key, encrypted so that only that chip can load it.
package tpm

import (
	"cmp"
	"context"
	"time"

	"cyphers.example/scout/adapters/keystore/internal/device"
	"cyphers.example/scout/ports"
)

// Store is the TPM store. Its zero value is ready for use.
type Store struct {
	// Timeout replaces the default limit on one operation.
	Timeout time.Duration
}

func (s Store) timeout() time.Duration { return cmp.Or(s.Timeout, device.Timeout) }

// Check reports whether a key-store string is well formed.
func (Store) Check(store ports.KeyStore) error {
	_, err := parseConfig(store)
	return err
}

// Create makes a P-384 key, and proves that the TPM gives it back.
func (s Store) Create(ctx context.Context, store ports.KeyStore, _ ports.KeyOwner) (ports.Key, error) {
	c, err := parseConfig(store)
	if err != nil {
		return nil, err
	}
	b, err := use(ctx, c, s.timeout(), func(tpm chip) (blob, error) {
		if c.mode == Sealed {
			return tpm.createSealed(c)
		}
		return tpm.createNative(c)
	})
	if err != nil {
		return nil, err
	}
	return s.Open(ctx, b.encode())
}

// Open loads a TSS2 key file. A native key is also a ports.Attester.
func (s Store) Open(ctx context.Context, ref ports.KeyRef) (ports.Key, error) {
	b, err := decode(ref)
	if err != nil {
		return nil, err
	}
	if b.mode == Sealed {
		return s.openSealed(ctx, b)
	}
	return s.openNative(ctx, b)
}

// Locate reads a key file without touching the TPM.
func (Store) Locate(ref ports.KeyRef) (ports.KeyLocation, error) {
	b, err := decode(ref)
	switch {
	case err != nil:
		return ports.KeyLocation{}, err
	case b.mode == Sealed:
		return ports.KeyLocation{Kind: ports.SealedKey, Store: b.store()}, nil
	}
	return ports.KeyLocation{Kind: ports.TPMKey, Store: b.store()}, nil
}
