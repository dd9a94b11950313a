// Package tpm keeps keys in a TPM 2.0: made inside it, or sealed by it. The TPM stores
// nothing. The key file holds the key, encrypted so that only that chip can load it.
package tpm

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/adapters/keystore/internal/device"
	"cyphers.example/scout/domain/fault"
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
		return tpm.createKey(c)
	})
	if err != nil {
		return nil, err
	}
	return s.Open(ctx, b.encode())
}

// Open loads a TSS2 key file. The key is also a ports.ChipProver, and a native one a ports.Attester.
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
		return ports.KeyLocation{Kind: ports.SealedKey, Store: b.store(), PCRs: b.selection, Unsigned: b.selection != 0 && len(b.signature) == 0}, nil
	}
	return ports.KeyLocation{Kind: ports.TPMKey, Store: b.store(), PCRs: b.selection}, nil
}

const recovery = "on the Hub run `scout-hub token create --recover AGENT`, then here `scout enroll --replace`"

func (c config) unreachable(err error) error {
	problem := fault.KeyStore.Errorf("cannot reach the TPM at %s: %w", c.device, err).Code(fault.DeviceUnavailable) // udev may yet set its mode
	switch {
	case errors.Is(err, fs.ErrPermission):
		return problem.Hint("give this user access to the device, which usually belongs to the group tss")
	case errors.Is(err, fs.ErrNotExist):
		return problem.Hint("turn the TPM on in the firmware, or name its device with tpm:?device=PATH")
	}
	return problem.Hint("check that this is a TPM 2.0 device, or the socket of a running swtpm")
}

// explain turns a TPM's status code into its cause and its fix.
func (c config) explain(err error) error {
	if err == nil || fault.KindOf(err) != fault.Internal {
		return err
	}
	switch {
	case errors.Is(err, tpm2.TPMRCIntegrity):
		return fault.KeyStore.Errorf("the TPM at %s cannot load the key: it was cleared, or another TPM made the key", c.device).
			Hint("if the old TPM is gone, so is the key: " + recovery)
	case errors.Is(err, tpm2.TPMRCPolicyFail):
		return fault.KeyStore.Errorf("the TPM at %s refuses the key: PCR %s changed since the key was made", c.device, c.selection).
			Hint("boot the earlier firmware and settings; or " + recovery)
	case errors.Is(err, tpm2.TPMRCLockout):
		return fault.KeyStore.Errorf("the TPM at %s is locked out after wrong passwords or power losses", c.device).
			Hint("wait for its recovery time, or run `tpm2_dictionarylockout --clear-lockout`")
	}
	return fault.KeyStore.Errorf("the TPM at %s failed: %w", c.device, err).Code(fault.DeviceUnavailable).
		Hint("check the device; it is used again as soon as it works")
}

var errOwnerPassword = fault.KeyStore.Errorf("the TPM has an owner password, and no usable parent key at %#x", persistentParent).
	Hint("as its owner, run `tpm2_createprimary -C o -P PASSWORD -G ecc256 -c parent.ctx "+
		"-a 'fixedtpm|fixedparent|sensitivedataorigin|userwithauth|noda|restricted|decrypt'`, "+
		"then `tpm2_evictcontrol -C o -P PASSWORD -c parent.ctx %#x`", persistentParent)
