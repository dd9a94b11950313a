package agent

import (
	"cmp"
	"context"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// open loads the stored identity. If there is none, fresh is true, and it enrolls if it may.
func (k *keeper) open(ctx context.Context, mayEnroll bool) (fresh bool, err error) {
	err = k.write(ctx, func() error {
		stored, err := k.cfg.Dir.Load()
		k.cfg.addresses.load(stored.Addresses)
		k.receipt.load(stored.Receipt)
		k.trust.load()
		switch fresh = stored.Cert == nil; {
		case err != nil:
			return err
		case fresh && mayEnroll:
			return k.enrollFirst(ctx, stored.State)
		}
		return k.resume(ctx, stored)
	})
	return fresh, err
}

func (k *keeper) inspect(ctx context.Context, stored ports.HostIdentity) error {
	id, err := verifyIdentity(k.cfg, stored, k.monitor)
	if err != nil {
		return err
	}
	k.current.set(id)
	k.health.record(KeyStoreFailed, id.key.checkFile(ctx))
	return k.cfg.checkPins(id)
}

func (k *keeper) resume(ctx context.Context, stored ports.HostIdentity) error {
	id, err := verifyIdentity(k.cfg, stored, k.monitor)
	if err != nil {
		return err
	}
	_, urlErr := k.cfg.hubURL(id.State)
	if err := cmp.Or(id.key.checkFile(ctx), urlErr); err != nil {
		return err
	}
	if mismatch := k.cfg.checkPins(id); mismatch != nil {
		return k.rotateToConfiguredPins(ctx, id, mismatch)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.use(id)
	return nil
}

// rotateToConfiguredPins never trusts the stored pins. Either the configured ones are newer, and
// a rotation under them works, or someone has swapped the files.
func (k *keeper) rotateToConfiguredPins(ctx context.Context, id *verifiedIdentity, mismatch error) error {
	state := id.State
	state.Pins, state.Successions = k.cfg.pinsOver(id.pins()), nil
	conn, err := dialHub(ctx, k.cfg, state, id)
	if err == nil {
		defer conn.Close()
		err = k.rotateOn(ctx, conn, "")
	}
	kind := fault.KindOf(err)
	switch {
	case err == nil:
		return nil
	case isTransient(err) || fault.CodeOf(err) == fault.DeviceUnavailable:
		kind = fault.Unreachable // so that a service manager tries again
	case kind == fault.Denied || kind == fault.Usage:
		kind = fault.Trust
	}
	return kind.Errorf("%s\n  a rotation under the configured pins failed: %w", mismatch.Error(), err).Hint("%s", fault.HintOf(mismatch))
}

// isTransient reports whether an error may end without a change to this host.
func isTransient(err error) bool {
	return fault.KindOf(err) == fault.Unreachable || fault.CodeOf(err) == fault.NotCurrent
}
