package svids

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"sync/atomic"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// storedKeys are the workloads' keys as the file holds them.
type storedKeys struct {
	// Store is the host's key store, as it was when they were written.
	Store ports.KeyStore `json:"store"`
	// Sealed is the AES key that encrypts Keys, which only the host's device can open. A file store has none.
	Sealed ports.KeyRef `json:"sealed,omitempty"`
	// Keys are PKCS#8.
	Keys [][]byte `json:"keys,omitempty"`
}

// vault encrypts the workloads' keys under a key that the host's device seals. So the device is used once at each
// start, and not at each renewal.
type vault struct {
	store  ports.KeyStore
	sealed ports.KeyRef
	cipher cipher.AEAD
	// stale says that the device may no longer open sealed, as after its PCRs changed. Any goroutine may set it.
	stale atomic.Bool
	// locked are stored keys that the device has not opened yet.
	locked *storedKeys
	// written is what the file holds, or nil if there is none.
	written *record
	// home is where hostKey lives.
	hostKey ports.KeyRef
	home    ports.KeyLocation
}

// locate remembers its answer, since reading a key file takes curve arithmetic.
func (v *vault) locate(keys ports.Keys, hostKey ports.KeyRef) (ports.KeyLocation, error) {
	if v.hostKey == nil || !bytes.Equal(v.hostKey, hostKey) {
		home, err := keys.Locate(hostKey)
		if err != nil {
			return home, err
		}
		v.hostKey, v.home = hostKey, home
	}
	if v.store != v.home.Store {
		v.cipher = nil // a token that the host has left no longer holds what opens it
	}
	return v.home, nil
}

func newCipher(secret []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(secret)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// open leaves out a key that is damaged.
func (v *vault) open(ctx context.Context, keys ports.Keys, stored storedKeys) (plain [][]byte, _ error) {
	if stored.Sealed == nil {
		return stored.Keys, nil
	}
	sealer, ok := keys.(ports.Sealer)
	if !ok {
		return nil, ports.ErrCannotSeal
	}
	secret, err := sealer.Unseal(ctx, stored.Sealed)
	if err != nil {
		return nil, err
	}
	aead, err := newCipher(secret)
	if err != nil {
		return nil, err
	}
	v.store, v.sealed, v.cipher = stored.Store, stored.Sealed, aead
	for _, key := range stored.Keys {
		if opened, err := aead.Open(nil, nil, key, nil); err == nil {
			plain = append(plain, opened)
		}
	}
	return plain, nil
}

// close never returns a plain key for a host whose own key is in a device. With an error, it returns no key at all.
func (v *vault) close(ctx context.Context, cfg *Config, home ports.KeyLocation, plain [][]byte) (storedKeys, error) {
	stored := storedKeys{Store: home.Store}
	if home.Kind == ports.FileKey || len(plain) == 0 {
		stored.Keys = plain
		return stored, nil
	}
	if v.stale.Swap(false) {
		v.cipher = nil
	}
	if v.cipher == nil || v.store != home.Store {
		if err := v.newKey(ctx, cfg, home.Store); err != nil {
			return stored, err
		}
	}
	stored.Sealed = v.sealed
	for _, key := range plain {
		stored.Keys = append(stored.Keys, v.cipher.Seal(nil, nil, key, nil))
	}
	return stored, nil
}

func (v *vault) newKey(ctx context.Context, cfg *Config, store ports.KeyStore) error {
	sealer, ok := cfg.Keys.(ports.Sealer)
	if !ok {
		return ports.ErrCannotSeal
	}
	var owner ports.KeyOwner
	err := cfg.UseDir(ctx, func(dir ports.WorkloadDir) (err error) {
		owner, err = dir.Owner()
		return err
	})
	if err != nil {
		return err
	}
	secret := make([]byte, 32)
	rand.Read(secret)
	sealed, err := sealer.Seal(ctx, store, owner, secret)
	if err != nil {
		return err
	}
	aead, err := newCipher(secret)
	if err == nil {
		v.store, v.sealed, v.cipher = store, sealed, aead
	}
	return err
}

// inMemory is the notice for a device that will never seal, and nil for any other outcome.
func inMemory(err error) error {
	if !errors.Is(err, ports.ErrCannotSeal) {
		return nil
	}
	return fault.KeyStore.Errorf("the workloads' keys are kept in memory only: %w", err).
		Hint("after a restart they need the Hub; to change that, use a TPM, or a token that has AES-GCM")
}
