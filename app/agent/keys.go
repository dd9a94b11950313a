package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/ports"
)

const (
	defaultSlot ports.KeySlot  = "key"
	fileStore   ports.KeyStore = "file"
)

func tokenSlot(token lineage.Token) ports.KeySlot {
	return ports.KeySlot("token-" + token.Digest()[:16])
}

func storeSlot(base ports.KeySlot, store ports.KeyStore) ports.KeySlot {
	sum := sha256.Sum256([]byte(store))
	return ports.KeySlot(fmt.Sprintf("%s-in-%x", base, sum[:8]))
}

// pendingKey returns the key that waits in a slot, or makes and saves one. The Hub answers the
// same key with the same certificate, which is what makes a lost reply harmless. An empty store
// takes a waiting key wherever it is.
func (a *Agent) pendingKey(ctx context.Context, slot ports.KeySlot, store ports.KeyStore) (key ports.Key, reused bool, err error) {
	pending, err := a.cfg.Dir.Pending(slot)
	if err != nil {
		return nil, false, err
	}
	if pending.Ref == nil {
		key, err = a.createKey(ctx, cmp.Or(store, fileStore))
	} else {
		if store != "" && store != pending.Store {
			return a.pendingKey(ctx, storeSlot(slot, store), store)
		}
		store = pending.Store
		key, reused, err = a.reopenOrCreate(ctx, pending)
	}
	if err == nil {
		// Saved again even if reused: the attempt that wrote it may have died before it was durable.
		err = a.cfg.Dir.SavePending(slot, ports.PendingKey{Store: cmp.Or(store, fileStore), Ref: key.Ref()})
	}
	return key, reused, err
}

// reopenOrCreate gives a pending key up only if it still fails once its device has shown,
// by making another, that it is there.
func (a *Agent) reopenOrCreate(ctx context.Context, pending ports.PendingKey) (key ports.Key, reused bool, err error) {
	if key, err = a.cfg.Keys.Open(ctx, pending.Ref); err == nil || fault.CodeOf(err) == fault.PINRejected {
		return key, true, err
	}
	fresh, err := a.createKey(ctx, pending.Store)
	if err != nil {
		return nil, false, err
	}
	if key, err = a.cfg.Keys.Open(ctx, pending.Ref); err == nil {
		return key, true, nil
	}
	return fresh, false, nil
}

// createKey notes the store first, so that a key which a crash orphans is still found and deleted.
func (a *Agent) createKey(ctx context.Context, store ports.KeyStore) (ports.Key, error) {
	if store == fileStore {
		return a.cfg.Keys.Create(ctx, store, "")
	}
	owner, err := a.cfg.Dir.Owner()
	if err != nil {
		return nil, err
	}
	before, err := a.cfg.Dir.UsedStores()
	if err != nil {
		return nil, err
	}
	if err := a.rememberStore(store); err != nil {
		return nil, err
	}
	key, err := a.cfg.Keys.Create(ctx, store, owner)
	if err != nil {
		_ = a.cfg.Dir.SaveUsedStores(before) // a mistyped store, or one with a wrong PIN, is not visited again
	}
	return key, err
}

// rememberHome notes the token that holds a key, before the last file that names it goes.
func (a *Agent) rememberHome(ref ports.KeyRef) error {
	if home, err := a.cfg.Keys.Locate(ref); err == nil && home.Kind == ports.PKCS11Key {
		return a.rememberStore(home.Store)
	}
	return nil
}

func (a *Agent) rememberStore(store ports.KeyStore) error {
	stores, err := a.cfg.Dir.UsedStores()
	if err != nil || slices.Contains(stores, store) {
		return err
	}
	return a.cfg.Dir.SaveUsedStores(append(stores, store))
}

// sweep deletes this directory's keys that no file names, and forgets the stores that are clean.
func (a *Agent) sweep(ctx context.Context) error {
	stores, err := a.cfg.Dir.UsedStores()
	if err != nil || len(stores) == 0 {
		return err
	}
	var left []ports.KeyStore
	var first error
	for _, store := range stores {
		err := a.sweepStore(ctx, store)
		if err != nil && fault.CodeOf(err) != fault.PINRejected { // trying a PIN again can lock the token
			left = append(left, store)
		}
		first = cmp.Or(first, err)
	}
	if len(left) == len(stores) {
		return first
	}
	return cmp.Or(first, a.cfg.Dir.SaveUsedStores(left))
}

func (a *Agent) sweepStore(ctx context.Context, store ports.KeyStore) error {
	owner, err := a.cfg.Dir.Owner()
	if err != nil {
		return err
	}
	named, err := a.cfg.Dir.NamedKeys()
	if err != nil {
		return err
	}
	if h := a.held.Load(); h != nil {
		named = append(named, h.Key) // whatever has become of agent.key
	}
	listed, err := a.cfg.Keys.List(ctx, store, owner)
	if err != nil {
		return err
	}
	for _, ref := range listed {
		if !slices.ContainsFunc(named, func(kept ports.KeyRef) bool { return a.mayBeSameKey(kept, ref) }) {
			if err := a.cfg.Keys.Delete(ctx, ref); err != nil {
				return err
			}
		}
	}
	return nil
}

// mayBeSameKey goes by id, since two URIs can reach one token, and errs towards keeping a key.
func (a *Agent) mayBeSameKey(named, listed ports.KeyRef) bool {
	kept, errKept := a.cfg.Keys.Locate(named)
	found, errFound := a.cfg.Keys.Locate(listed)
	return errKept != nil || errFound != nil || kept.Kind == found.Kind && (kept.ID == "" || kept.ID == found.ID)
}
