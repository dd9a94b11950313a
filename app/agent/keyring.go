package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/ports"
)

const (
	defaultSlot ports.KeySlot  = "key"
	fileStore   ports.KeyStore = "file"
)

// keyring makes and deletes a host's keys, so that a crash neither loses one nor leaves one in a token.
type keyring struct{ cfg *Config }

func tokenSlot(token lineage.Token) ports.KeySlot {
	return ports.KeySlot("token-" + token.Digest()[:16])
}

func storeSlot(base ports.KeySlot, store ports.KeyStore) ports.KeySlot {
	sum := sha256.Sum256([]byte(store))
	return ports.KeySlot(fmt.Sprintf("%s-in-%x", base, sum[:8]))
}

// pendingKey returns the key in a slot, or makes and saves one. The Hub answers the same key with
// the same certificate, so a lost reply is harmless. With an empty store, a key in any store will do.
func (r keyring) pendingKey(ctx context.Context, slot ports.KeySlot, store ports.KeyStore) (key ports.Key, reused bool, err error) {
	pending, err := r.cfg.Dir.Pending(slot)
	switch {
	case err != nil:
	case pending.Ref == nil:
		key, err = r.createKey(ctx, cmp.Or(store, fileStore))
	case store != "" && store != pending.Store:
		return r.pendingKey(ctx, storeSlot(slot, store), store)
	default:
		store = pending.Store
		key, reused, err = r.reopenOrCreate(ctx, pending)
	}
	if err == nil {
		// Save a reused key too: the attempt that wrote it may have died before it was durable.
		err = r.cfg.Dir.SavePending(slot, ports.PendingKey{Store: cmp.Or(store, fileStore), Ref: key.Ref()})
	}
	return key, reused, err
}

// reopenOrCreate replaces a pending key only if it still fails after its device has made another,
// which shows that the device is available.
func (r keyring) reopenOrCreate(ctx context.Context, pending ports.PendingKey) (key ports.Key, reused bool, err error) {
	if key, err = r.cfg.Keys.Open(ctx, pending.Ref); err == nil || isPINRejected(err) {
		return key, true, err
	}
	fresh, err := r.createKey(ctx, pending.Store)
	if err != nil {
		return nil, false, err
	}
	if key, err = r.cfg.Keys.Open(ctx, pending.Ref); err == nil {
		return key, true, nil
	}
	return fresh, false, nil
}

// createKey records the store first, so that a key which a crash orphans is still found and deleted.
func (r keyring) createKey(ctx context.Context, store ports.KeyStore) (ports.Key, error) {
	if store == fileStore {
		return r.cfg.Keys.Create(ctx, store, "")
	}
	owner, err := r.cfg.Dir.Owner()
	if err != nil {
		return nil, err
	}
	before, err := r.cfg.Dir.UsedStores()
	if err != nil {
		return nil, err
	}
	if err := r.rememberStore(store); err != nil {
		return nil, err
	}
	key, err := r.cfg.Keys.Create(ctx, store, owner)
	if err != nil {
		_ = r.cfg.Dir.SaveUsedStores(before) // do not return to a mistyped store, or one with a wrong PIN
	}
	return key, err
}

// rememberTokens records the tokens that hold this host's keys, before the files that name them go.
func (r keyring) rememberTokens() error {
	named, _ := r.cfg.Dir.NamedKeys() // a damaged directory can still be replaced or reset
	for _, ref := range named {
		if location, err := r.cfg.Keys.Locate(ref); err == nil && location.Kind == ports.PKCS11Key {
			if err := r.rememberStore(location.Store); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r keyring) rememberStore(store ports.KeyStore) error {
	stores, err := r.cfg.Dir.UsedStores()
	if err != nil || slices.Contains(stores, store) {
		return err
	}
	return r.cfg.Dir.SaveUsedStores(append(stores, store))
}

// deleteUnused deletes this directory's keys that no file names, and forgets the stores that are
// clean. It keeps a key that is in use even if agent.key is gone.
func (r keyring) deleteUnused(ctx context.Context, inUse ...ports.KeyRef) error {
	stores, err := r.cfg.Dir.UsedStores()
	if err != nil {
		return err
	}
	var left []ports.KeyStore
	var first error
	for _, store := range stores {
		err := r.deleteUnusedIn(ctx, store, inUse)
		if err != nil && !isPINRejected(err) { // trying a PIN again can lock the token
			left = append(left, store)
		}
		first = cmp.Or(first, err)
	}
	if len(left) < len(stores) {
		first = cmp.Or(first, r.cfg.Dir.SaveUsedStores(left))
	}
	return first
}

func (r keyring) deleteUnusedIn(ctx context.Context, store ports.KeyStore, inUse []ports.KeyRef) error {
	owner, err := r.cfg.Dir.Owner()
	if err != nil {
		return err
	}
	named, err := r.cfg.Dir.NamedKeys()
	if err != nil {
		return err
	}
	named = append(named, inUse...)
	listed, err := r.cfg.Keys.List(ctx, store, owner)
	if err != nil {
		return err
	}
	for _, ref := range listed {
		if !slices.ContainsFunc(named, func(kept ports.KeyRef) bool { return r.mayBeSameKey(kept, ref) }) {
			if err := r.cfg.Keys.Delete(ctx, ref); err != nil {
				return err
			}
		}
	}
	// The key that encrypts the workloads' keys goes once the host has no key in any token.
	sealer, ok := r.cfg.Keys.(ports.Sealer)
	if !ok || slices.ContainsFunc(named, r.mayBeInToken) {
		return nil
	}
	return sealer.DeleteSealingKey(ctx, store, owner)
}

func (r keyring) mayBeInToken(ref ports.KeyRef) bool {
	location, err := r.cfg.Keys.Locate(ref)
	return err != nil || location.Kind == ports.PKCS11Key
}

// mayBeSameKey compares ids, since two URIs can reach one token. In doubt, the key is kept.
func (r keyring) mayBeSameKey(named, listed ports.KeyRef) bool {
	kept, errKept := r.cfg.Keys.Locate(named)
	found, errFound := r.cfg.Keys.Locate(listed)
	return errKept != nil || errFound != nil || kept.Kind == found.Kind && (kept.ID == "" || kept.ID == found.ID)
}
