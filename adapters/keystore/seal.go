package keystore

import (
	"context"

	"cyphers.example/scout/adapters/keystore/pkcs11"
	"cyphers.example/scout/ports"
)

var _ ports.Sealer = (*Stores)(nil)

// sealer is what a device's store does.
type sealer interface {
	Seal(context.Context, ports.KeyStore, ports.KeyOwner, []byte) (ports.KeyRef, error)
	Unseal(context.Context, ports.KeyRef) ([]byte, error)
}

// Seal implements ports.Sealer.
func (s *Stores) Seal(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner, secret []byte) (ports.KeyRef, error) {
	chosen, store, err := s.byName(store)
	if err != nil {
		return nil, err
	}
	if device, ok := chosen.(sealer); ok {
		return device.Seal(ctx, store, owner, secret)
	}
	return nil, ports.ErrCannotSeal
}

// Unseal implements ports.Sealer.
func (s *Stores) Unseal(ctx context.Context, sealed ports.KeyRef) ([]byte, error) {
	if device, ok := s.byRef(sealed).(sealer); ok {
		return device.Unseal(ctx, sealed)
	}
	return nil, ports.ErrCannotSeal
}

// DeleteSealingKey implements ports.Sealer. Only a token holds one.
func (s *Stores) DeleteSealingKey(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) error {
	chosen, store, err := s.byName(store)
	if token, ok := chosen.(pkcs11.Store); ok && err == nil {
		return token.DeleteSealingKey(ctx, store, owner)
	}
	return err
}
