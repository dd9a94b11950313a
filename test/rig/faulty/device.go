package faulty

import (
	"cmp"
	"context"
	"crypto"
	"errors"
	"io"
	"sync/atomic"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// Device wraps real key stores, so that their keys can fail as those in hardware do.
type Device struct {
	ports.Keys
	// Trouble, while set, is the error of every use, and Tries counts those uses.
	Trouble atomic.Pointer[fault.Error]
	Tries   atomic.Int64
	// Broken, while set, fails only the signatures, with an error of no known kind.
	Broken atomic.Bool
	// Signatures counts those that were asked for.
	Signatures atomic.Int64
}

func (d *Device) try() error {
	if err := d.Trouble.Load(); err != nil {
		d.Tries.Add(1)
		return err
	}
	return nil
}

// Create implements ports.Keys.
func (d *Device) Create(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) (ports.Key, error) {
	return d.wrap(d.Keys.Create(ctx, store, owner))
}

// CreateRSA implements ports.RSAKeys.
func (d *Device) CreateRSA(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) (ports.Key, error) {
	return d.wrap(d.Keys.(ports.RSAKeys).CreateRSA(ctx, store, owner))
}

// Open implements ports.Keys.
func (d *Device) Open(ctx context.Context, ref ports.KeyRef) (ports.Key, error) {
	return d.wrap(d.Keys.Open(ctx, ref))
}

// Seal implements ports.Sealer.
func (d *Device) Seal(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner, secret []byte) (ports.KeyRef, error) {
	if err := d.try(); err != nil {
		return nil, err
	}
	return d.Keys.(ports.Sealer).Seal(ctx, store, owner, secret)
}

// Unseal implements ports.Sealer.
func (d *Device) Unseal(ctx context.Context, sealed ports.KeyRef) ([]byte, error) {
	if err := d.try(); err != nil {
		return nil, err
	}
	return d.Keys.(ports.Sealer).Unseal(ctx, sealed)
}

// DeleteSealingKey implements ports.Sealer.
func (d *Device) DeleteSealingKey(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) error {
	return d.Keys.(ports.Sealer).DeleteSealingKey(ctx, store, owner)
}

// Locate implements ports.Keys. During trouble it names a TPM, since nobody waits for a file to come back.
func (d *Device) Locate(ref ports.KeyRef) (ports.KeyLocation, error) {
	home, err := d.Keys.Locate(ref)
	if d.Trouble.Load() != nil {
		home.Kind = ports.TPMKey
	}
	return home, err
}

func (d *Device) wrap(key ports.Key, err error) (ports.Key, error) {
	if err = cmp.Or(d.try(), err); err != nil {
		return nil, err
	}
	return deviceKey{key, d}, nil
}

type deviceKey struct {
	ports.Key
	device *Device
}

func (k deviceKey) Sign(random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	if k.device.Signatures.Add(1); k.device.Broken.Load() {
		return nil, errors.New("the device is unplugged")
	}
	if err := k.device.try(); err != nil {
		return nil, err
	}
	return k.Key.Sign(random, digest, opts)
}
