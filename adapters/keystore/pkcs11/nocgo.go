//go:build !cgo

package pkcs11

import (
	"context"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

var errNoCgo = fault.KeyStore.Errorf("this program was built without cgo, so it cannot load a PKCS#11 module").
	Hint("use a build made with CGO_ENABLED=1")

// Create needs cgo.
func (Store) Create(context.Context, ports.KeyStore, ports.KeyOwner) (ports.Key, error) {
	return nil, errNoCgo
}

// CreateRSA needs cgo.
func (Store) CreateRSA(context.Context, ports.KeyStore, ports.KeyOwner) (ports.Key, error) {
	return nil, errNoCgo
}

// Open needs cgo.
func (Store) Open(context.Context, ports.KeyRef) (ports.Key, error) { return nil, errNoCgo }

// List needs cgo.
func (Store) List(context.Context, ports.KeyStore, ports.KeyOwner) ([]ports.KeyRef, error) {
	return nil, errNoCgo
}

// Delete needs cgo.
func (Store) Delete(context.Context, ports.KeyRef) error { return errNoCgo }

// Seal needs cgo.
func (Store) Seal(context.Context, ports.KeyStore, ports.KeyOwner, []byte) (ports.KeyRef, error) {
	return nil, errNoCgo
}

// Unseal needs cgo.
func (Store) Unseal(context.Context, ports.KeyRef) ([]byte, error) { return nil, errNoCgo }

// DeleteSealingKey needs cgo.
func (Store) DeleteSealingKey(context.Context, ports.KeyStore, ports.KeyOwner) error { return errNoCgo }
