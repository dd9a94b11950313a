package agent

import (
	"cmp"
	"context"
	"errors"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

var errNotEnrolled = fault.Unreachable.Errorf("this host is not enrolled yet").Hint("`scout status` shows what it is waiting for")

// writeEnrolled is write for work that needs an identity. Work is told why the directory is behind, if it is.
func (k *keeper) writeEnrolled(ctx context.Context, work func(storageErr error) error) error {
	return k.write(ctx, func() error {
		if k.current.get() == nil {
			return errNotEnrolled
		}
		k.mu.Lock()
		err := k.reconcile(k.current.get())
		k.mu.Unlock()
		return work(err)
	})
}

func (k *keeper) rotate(ctx context.Context, store ports.KeyStore, profile identity.Profile) error {
	return k.writeEnrolled(ctx, func(storageErr error) error {
		id := k.settled()
		if id == nil {
			return storageErr
		}
		conn, err := dialHubAs(ctx, k.cfg, id)
		if err != nil {
			return err
		}
		defer conn.Close()
		before := k.profile
		k.profile = overlay(before, profile)
		if err = k.rotateOn(ctx, conn, store); err != nil {
			k.profile = before
		}
		return err
	})
}

func (k *keeper) check(ctx context.Context) error {
	err := k.writeEnrolled(ctx, func(storageErr error) error { return cmp.Or(k.returnByChip(ctx, k.rotateIfDue(ctx)), storageErr) })
	if k.monitor.stopOnRejectedPIN(err); isPINRejected(err) {
		return err
	}
	return cmp.Or(err, k.cleanUp(ctx))
}

func (k *keeper) rotateIfDue(ctx context.Context) error {
	id := k.current.get()
	// A pending key means that a rotation was cut off. It is finished even if none is due.
	pending, err := k.cfg.Dir.Pending(defaultSlot)
	due := id.due(k.cfg.Now()) || err == nil && pending.Ref != nil || ProfileChanged(k.profile, id.State)
	due = due || k.mayReturn(id) && id.location.Unsigned
	conn, err := dialHubAs(ctx, k.cfg, id)
	if k.recordDial(conn, err); err != nil {
		return k.joinAgain(ctx, id, err)
	}
	defer conn.Close()
	err = k.catchUp(ctx, conn, false)
	k.workloads.Checked(conn.workloadRules, conn.assignments)
	if !due && !conn.hasNewCA() || k.schedule.holdsRotation() || k.settled() == nil {
		return err
	}
	if err = k.rotateOn(ctx, conn, ""); err != nil {
		k.health.record(RotationFailed, err)
		return err
	}
	k.schedule.holdRotation(pki.ValidityOf(k.current.get().Cert).CheckInterval())
	return nil
}

func (k *keeper) rotateOn(ctx context.Context, conn *hubConn, store ports.KeyStore) error {
	if err := conn.moveToNewCA(ctx); err != nil {
		return err
	}
	slot := storeSlot(defaultSlot, store)
	if store == "" {
		slot, store = defaultSlot, conn.as.location.Store
	}
	if ProfileChanged(k.profile, conn.state) {
		slot = profileSlot(slot, k.profile)
	}
	key, _, err := k.keys.pendingKey(ctx, slot, store)
	if err != nil {
		return err
	}
	return k.obtain(ctx, conn, conn.as.State.ReEnrollmentToken, key)
}

// recordDial records the outcome of a dial that no operator asked for.
func (k *keeper) recordDial(conn *hubConn, err error) {
	if fault.IsRevoked(err) {
		k.workloads.Withdraw()
	}
	if fault.KindOf(err) != fault.KeyStore && !errors.Is(err, context.Canceled) { // the key has its own warning
		if k.health.record(HubUnavailable, err); err == nil {
			k.health.record(Revoked, nil)
		}
		k.schedule.hubDialed(err, err == nil && conn.hasNewCA())
	}
}

// admissionTimeout keeps `scout enroll` quick on an enrolled host whose Hub does not answer.
const admissionTimeout = 3 * time.Second

func (k *keeper) checkAdmission(ctx context.Context) error {
	id := k.current.get()
	if id == nil {
		return errNotEnrolled
	}
	ctx, cancel := context.WithTimeout(ctx, admissionTimeout)
	defer cancel()
	conn, err := dialHubAs(ctx, k.cfg, id)
	if err == nil {
		k.trust.sync(ctx, conn)
		conn.Close()
	}
	// A rotation may have replaced the certificate meanwhile.
	if current := k.current.get(); fault.KindOf(err) != fault.Denied || current == nil || current.Cert != id.Cert {
		return nil
	}
	k.recordDial(nil, err)
	return err
}
