// Package keystore picks the store that a key-store string or a key file names, so that
// nothing above it knows where a key lives.
package keystore

import (
	"context"
	"strings"

	"cyphers.example/scout/adapters/keystore/file"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// Stores reaches every kind of store.
type Stores struct{ file file.Store }

var _ ports.Keys = (*Stores)(nil)

// New returns the stores. It touches no device.
func New() *Stores { return &Stores{} }

// Check reports whether a key-store string is well formed. It touches no device.
func Check(store ports.KeyStore) error {
	if name := ports.KeyStore(strings.TrimSpace(string(store))); name != "" && name != file.Name {
		return fault.Usage.Errorf("the key store is not one that is known").Hint("use file")
	}
	return nil
}

// Create implements ports.Keys.
func (s *Stores) Create(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) (ports.Key, error) {
	if err := Check(store); err != nil {
		return nil, err
	}
	return s.file.Create(ctx, store, owner)
}

// Open implements ports.Keys.
func (s *Stores) Open(ctx context.Context, ref ports.KeyRef) (ports.Key, error) {
	return s.file.Open(ctx, ref)
}

// Locate implements ports.Keys.
func (s *Stores) Locate(ref ports.KeyRef) (ports.KeyHome, error) { return s.file.Locate(ref) }

// List implements ports.Keys.
func (s *Stores) List(_ context.Context, store ports.KeyStore, _ ports.KeyOwner) ([]ports.KeyRef, error) {
	return nil, Check(store)
}

// Delete implements ports.Keys.
func (s *Stores) Delete(_ context.Context, ref ports.KeyRef) error {
	_, err := s.Locate(ref)
	return err
}
