package agent

import (
	"context"
	"reflect"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// commit stores a new identity, and only then uses it: its first use retires the old one.
func (a *Agent) commit(ctx context.Context, next ports.HostIdentity) error {
	h, err := a.examine(next) // nothing is stored that the next start would refuse
	if err != nil {
		return err
	}
	if old, err := a.cfg.Dir.NamedKeys(); err == nil {
		for _, ref := range old {
			if err := a.rememberHome(ref); err != nil {
				return err
			}
		}
	}
	if err := a.cfg.Dir.Commit(h.HostIdentity); err != nil {
		a.unsure = true
		a.note(StorageFailed, err)
		a.wake.raise()
		return err
	}
	a.adopt(h)
	a.cfg.Log.Info("certificate installed", "agent_id", h.State.AgentID, "serial", pki.SerialOf(h.Cert).String(),
		"not_after", h.Cert.NotAfter, "rotate_after", h.rotateAfter())

	// The Hub learns that the certificate has arrived. If this fails, any later use tells it.
	if v, err := a.visitAs(ctx, h); err == nil {
		v.Close()
	}
	if err := a.tidy(ctx); err != nil {
		if !a.health.has(ExportFailed) {
			a.health.set(CleanupFailed, err) // even if the caller just left, so that a check finishes it
		}
		a.wake.raise()
	}
	return nil
}

// adopt puts an identity from the directory to use.
func (a *Agent) adopt(h *held) {
	a.unsure, a.unsaved, a.untidy = h.Unfinished != nil, false, true
	a.moving.Store(false)
	a.held.Store(h)
	a.note(StorageFailed, h.Unfinished)
	a.note(RotationFailed, nil)
	a.note(HubUnavailable, nil)
	a.changed.raise()
	a.wake.raise()
}

// update puts new state in force even if it cannot be stored yet: a full disk must not keep
// a stricter policy out, or let the held one expire.
func (a *Agent) update(next *held) {
	if reflect.DeepEqual(next.State, a.held.Load().State) {
		return
	}
	a.unsaved = true
	_ = a.reconcile(next) // a warning, and tried again
	a.changed.raise()
}

// reconcile brings the process and the directory back into step, and puts h in force unless the
// directory turns out to hold a later identity.
func (a *Agent) reconcile(h *held) (err error) {
	defer func() { a.note(StorageFailed, err) }()
	defer func() { a.held.Store(h) }()
	if a.unsure {
		stored, err := a.cfg.Dir.Load()
		if err != nil {
			return err
		}
		if !h.Cert.Equal(stored.Cert) {
			later, err := a.examine(stored)
			if err != nil {
				return err
			}
			h = later
			a.adopt(h)
		}
		if a.unsure = stored.Unfinished != nil; a.unsure {
			return stored.Unfinished
		}
	}
	if a.unsaved {
		err = a.cfg.Dir.SaveState(h.State)
		a.unsaved = err != nil
	}
	return err
}

// Tidy is what follows a commit, for an identity that was only opened. A failure is a warning.
func (a *Agent) Tidy(ctx context.Context) {
	_ = a.whileEnrolled(ctx, func() error { return a.tidy(ctx) })
}

// tidy hands the identity to other programs, and then deletes the keys that nothing needs.
func (a *Agent) tidy(ctx context.Context) (err error) {
	if !a.untidy || a.unsure {
		return nil
	}
	if a.cfg.Installed != nil {
		err = a.cfg.Installed(ctx, a.held.Load().HostIdentity)
		if a.note(ExportFailed, err); err != nil {
			return err
		}
	}
	if err = a.sweep(ctx); err != nil {
		err = fault.KindOf(err).Errorf("cannot delete old keys: %w", err).
			Hint("Scout tries again; if that token is gone for good, delete %s", a.file(".key-stores"))
	}
	a.untidy = err != nil
	a.note(CleanupFailed, err)
	return err
}
