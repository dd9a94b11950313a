package agent

import (
	"context"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// Enroll gives the host an identity, or fails at once. If it has one, Enroll is Open, the token
// stays unspent, and fresh is false.
func (a *Agent) Enroll(ctx context.Context) (fresh bool, err error) {
	err = a.inTurn(ctx, func() error {
		stored, err := a.cfg.Dir.Load()
		switch fresh = stored.Cert == nil; {
		case err != nil:
			return err
		case fresh:
			return a.enrollFirst(ctx, stored.State)
		}
		return a.resume(ctx, stored)
	})
	return fresh, err
}

// Open takes up the stored identity, after the offline checks. It needs neither the Hub nor a
// device, unless the configured pins are ahead of the stored ones.
func (a *Agent) Open(ctx context.Context) error {
	return a.inTurn(ctx, func() error {
		stored, err := a.cfg.Dir.Load()
		if err != nil {
			return err
		}
		return a.resume(ctx, stored)
	})
}

// Inspect makes the offline checks on an identity that was read without the lock. After it,
// only Status may be called. A bad key file is a warning.
func (a *Agent) Inspect(ctx context.Context, stored ports.HostIdentity) error {
	h, err := a.examine(stored)
	if err != nil {
		return err
	}
	a.held.Store(h)
	a.health.set(KeyStoreFailed, h.key.checkFile(ctx))
	return a.checkConfiguredPins(h)
}

func (a *Agent) resume(ctx context.Context, stored ports.HostIdentity) error {
	h, err := a.examine(stored)
	if err != nil {
		return err
	}
	if err := h.key.checkFile(ctx); err != nil {
		return err
	}
	if _, err := a.hubURL(h.State); err != nil {
		return err
	}
	if mismatch := a.checkConfiguredPins(h); mismatch != nil {
		return a.catchUpWithConfig(ctx, h, mismatch)
	}
	a.adopt(h)
	return nil
}

// catchUpWithConfig never runs on the stored pins. Either the config is ahead of them, and a
// rotation under its pins works, or the files were swapped.
func (a *Agent) catchUpWithConfig(ctx context.Context, h *held, mismatch error) error {
	state := h.State
	state.Pins, state.Successions = a.cfg.pinsOver(h.pins()), nil
	v, err := a.visit(ctx, state, h)
	if err == nil {
		defer v.Close()
		err = a.rotate(ctx, v, "")
	}
	if err == nil {
		return nil
	}
	kind := fault.Trust
	if passing(err) || fault.KindOf(err) == fault.KeyStore && fault.CodeOf(err) != fault.PINRejected {
		kind = fault.Unreachable // so that a service manager tries again
	} else if k := fault.KindOf(err); k != fault.Denied && k != fault.Usage {
		kind = k
	}
	return kind.Errorf("%s\n  a rotation under the configured pins failed: %w", mismatch.Error(), err).Hint("%s", fault.HintOf(mismatch))
}

// passing reports whether an error may go away with nobody touching this host.
func passing(err error) bool {
	return fault.KindOf(err) == fault.Unreachable || fault.CodeOf(err) == fault.NotCurrent
}

// Reset deletes the identity, and then its keys from any token.
func (a *Agent) Reset(ctx context.Context) error {
	return a.inTurn(ctx, func() error {
		named, _ := a.cfg.Dir.NamedKeys() // a damaged directory must be resettable too
		for _, ref := range named {
			if err := a.rememberHome(ref); err != nil {
				return err
			}
		}
		if err := a.cfg.Dir.Erase(); err != nil {
			return err
		}
		a.held.Store(nil)
		if err := a.sweep(ctx); err != nil {
			return fault.KindOf(err).Errorf("the identity is deleted, but keys may remain in a token: %w", err)
		}
		return nil
	})
}
