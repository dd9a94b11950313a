package agent

import (
	"context"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// commit stores a new identity with the policy that came with it. Only then is it used, because
// its first use retires the old one.
func (k *keeper) commit(conn *hubConn, next ports.HostIdentity, offer message.SignedPolicy) (*verifiedIdentity, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	before := conn.as
	if current := k.current.get(); before != nil && current != nil && current.Cert == before.Cert {
		if conn.outdatedBy(current) {
			return nil, fault.Unreachable.Errorf("a succession arrived during the rotation").Hint("try again")
		}
		before = current // it may have a newer policy
	}
	if err := k.takeReplyPolicy(&next, offer, before); err != nil {
		return nil, err
	}
	id, err := verifyIdentity(k.cfg, next, k.monitor) // store nothing that the next start would refuse
	if err != nil {
		return nil, err
	}
	if err := k.keys.rememberTokens(); err != nil {
		return nil, err
	}
	if err := k.deleteWorkloads(before, id); err != nil {
		return nil, err
	}
	if before == nil && k.current.get() != nil {
		k.workloads.Forget()
	}
	if err := k.cfg.Dir.Commit(id.HostIdentity); err != nil {
		k.unsure = true
		k.retryOnFailure(StorageFailed, err)
		return nil, err
	}
	k.committed = true
	k.use(id)
	k.cfg.Log.Info("certificate installed", "agent_id", id.State.AgentID, "serial", pki.SerialOf(id.Cert).String(),
		"not_after", id.Cert.NotAfter, "rotate_after", rotateAfter(id.Cert))
	return id, nil
}

// cleanUp hands the identity to other programs, and then deletes the keys that nothing needs.
func (k *keeper) cleanUp(ctx context.Context) error {
	if err := k.cleaning.begin(ctx); err != nil {
		return err
	}
	defer k.cleaning.end()
	id := k.settled()
	if id == nil || id.Cert == k.cleaned {
		return nil
	}
	if k.cfg.Installed != nil {
		err := k.cfg.Installed(ctx, id.HostIdentity)
		if k.health.record(ExportFailed, err); err != nil {
			return err
		}
	}
	return k.write(ctx, func() error {
		// If a rotation came during Installed, its own cleanUp deletes the keys.
		if current := k.settled(); current == nil || current.Cert != id.Cert {
			return nil
		}
		err := k.keys.deleteUnused(ctx, id.Key)
		if err == nil {
			k.cleaned = id.Cert
		} else {
			err = fault.KindOf(err).Errorf("cannot delete old keys: %w", err).
				Hint("Scout tries again; if that token is gone for good, delete %s", k.cfg.file(".key-stores"))
		}
		k.health.record(CleanupFailed, err)
		return err
	})
}

func (k *keeper) reset(ctx context.Context) error {
	if err := k.cleaning.begin(ctx); err != nil {
		return err
	}
	defer k.cleaning.end()
	return k.write(ctx, func() error {
		if err := k.keys.rememberTokens(); err != nil {
			return err
		}
		if err := k.cfg.Dir.Erase(); err != nil {
			return err
		}
		k.mu.Lock()
		k.current.set(nil)
		k.unsaved = false
		k.mu.Unlock()
		k.workloads.Forget()
		if err := k.keys.deleteUnused(ctx); err != nil {
			return fault.KindOf(err).Errorf("the identity is deleted, but keys may remain in a token: %w", err)
		}
		return nil
	})
}
