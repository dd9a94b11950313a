package agent

import (
	"cmp"
	"context"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// Rotate replaces the key and certificate now. With a store, the identity moves there.
func (a *Agent) Rotate(ctx context.Context, store ports.KeyStore) error {
	return a.whileEnrolled(ctx, func() error {
		if err := a.reconcile(a.held.Load()); a.unsure {
			return err
		}
		v, err := a.visitAs(ctx, a.held.Load())
		if err != nil {
			return err
		}
		defer v.Close()
		return a.rotate(ctx, v, store)
	})
}

// Check is one round of upkeep: it asks the Hub what has changed, rotates if that is due, and
// finishes what a fault left undone. Run calls it on time, and again after an error.
func (a *Agent) Check(ctx context.Context) error {
	return a.whileEnrolled(ctx, func() error {
		stored := a.reconcile(a.held.Load())
		checked := a.check(ctx)
		if a.stopOnRejectedPIN(checked) {
			return checked
		}
		return cmp.Or(checked, stored, a.tidy(ctx))
	})
}

func (a *Agent) check(ctx context.Context) error {
	h := a.held.Load()
	due := h.due(a.cfg.Now()) || a.rotationBegun()
	v, err := a.visitAs(ctx, h)
	if a.noteVisit(err); err != nil {
		return err
	}
	defer v.Close()
	err = a.catchUp(ctx, v, false)

	a.moving.Store(v.moved())
	if !due && !v.moved() || a.restLeft() > 0 || a.unsure || !a.held.Load().Cert.Equal(h.Cert) {
		return err
	}
	v.as = a.held.Load() // with the policy that has just come
	if err := a.rotate(ctx, v, ""); err != nil {
		a.note(RotationFailed, err)
		return err
	}
	// However wrong the wall clock is, it cannot make this a loop.
	a.restUntil.Store(int64(a.cfg.Uptime() + a.held.Load().validity().CheckInterval()))
	return nil
}

// rotationBegun reports whether a rotation was cut off, even one that was asked for and is not due.
func (a *Agent) rotationBegun() bool {
	pending, err := a.cfg.Dir.Pending(defaultSlot)
	return err == nil && pending.Ref != nil
}

func (a *Agent) rotate(ctx context.Context, v *visit, store ports.KeyStore) error {
	if err := a.moveOn(ctx, v); err != nil {
		return err
	}
	slot := storeSlot(defaultSlot, store)
	if store == "" {
		slot, store = defaultSlot, v.as.home.Store
	}
	key, _, err := a.pendingKey(ctx, slot, store)
	if err != nil {
		return err
	}
	return a.obtain(ctx, v, v.as.State.ReEnrollmentToken, key)
}

func (a *Agent) whileEnrolled(ctx context.Context, work func() error) error {
	return a.inTurn(ctx, func() error {
		if a.held.Load() == nil {
			return notEnrolledYet()
		}
		return work()
	})
}

func notEnrolledYet() error {
	return fault.Unreachable.Errorf("this host is not enrolled yet").Hint("`scout status` shows what it is waiting for")
}
