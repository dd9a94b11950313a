package ca

import (
	"context"
	"log/slog"
	"slices"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// backedUpDocument lists the keys of the latest backups. A key's own mark goes when it is replaced, and a Hub may not
// have read it by then.
const backedUpDocument ports.DocumentName = "backed_up_keys"

const maxBackedUpKeys = 256

type backedUpKeys struct {
	Keys []pki.Fingerprint `json:"keys"`
}

func listBackedUp(ctx context.Context, docs ports.Documents, keys []pki.Fingerprint) error {
	doc, err := openDocument[backedUpKeys](ctx, docs, backedUpDocument)
	if err != nil {
		return err
	}
	return doc.Update(ctx, func(listed *backedUpKeys) ([]audit.Event, error) {
		all := append(slices.DeleteFunc(listed.Keys, func(id pki.Fingerprint) bool { return slices.Contains(keys, id) }), keys...)
		listed.Keys = all[max(0, len(all)-maxBackedUpKeys):]
		return nil, nil
	})
}

// preparedKeys remembers which keys were prepared, so that every running Hub can delete its copy of one that is replaced.
type preparedKeys struct {
	// versions are those of the two documents that list keys.
	versions [2]int64
	// backedUp has each prepared key, and whether a backup may name it.
	backedUp map[pki.Fingerprint]bool
}

// openPrepared takes the keys of a restored database as backed up. A backup's own record of that comes after its copy of the database.
func (s *SigningKeys) openPrepared(ctx context.Context) error {
	if s.deleteReplaced(ctx); len(s.prepared.backedUp) == 0 {
		return nil
	}
	restores, err := state.ReadRestores(ctx, s.docs)
	for id := range s.prepared.backedUp {
		s.prepared.backedUp[id] = s.prepared.backedUp[id] || restores.Latest() > 0
	}
	return err
}

// deleteReplaced deletes the keys that were prepared at its last call, and that no document lists any more.
func (s *SigningKeys) deleteReplaced(ctx context.Context) {
	last := s.prepared
	next := preparedKeys{[2]int64{s.source.record.Version(), s.source.workloads.Version()}, map[pki.Fingerprint]bool{}}
	listed := append(s.source.record.Get().signingKeys(), s.source.workloads.Get().signingKeys()...)
	for _, k := range listed {
		if e := k.entry(); e.Stage == Prepared {
			next.backedUp[e.id()] = e.BackedUp || last.backedUp[e.id()]
		}
	}
	if s.prepared = next; next.versions[0] < last.versions[0] || next.versions[1] < last.versions[1] {
		return // a failover lost the key, and nobody replaced it
	}
	for id, backedUp := range last.backedUp {
		if slices.ContainsFunc(listed, func(k signingKey) bool { return k.entry().id() == id }) {
			continue
		}
		if err := s.deleteKey(ctx, id, backedUp); err != nil {
			slog.Warn("cannot delete a prepared key that was replaced", "file", keyFile(id), "error", err, "hint", fault.HintOf(err))
		}
	}
}

// deleteKey removes a key's file, and from a token the key itself if this Hub made it. A key that a backup
// names stays in the token, since the database may be from before a switch to it, and nothing could bring it back.
func (s *SigningKeys) deleteKey(ctx context.Context, id pki.Fingerprint, backedUp bool) error {
	ring, removable := s.ring.(ports.SetupRing)
	held, err := s.ring.Held()
	if err != nil || !removable || !slices.Contains(held, id) {
		return err
	}
	ref, err := ring.Load(id)
	if err != nil {
		return err
	}
	if err := ring.Remove(id); err != nil {
		return err
	}
	location, err := s.keys.Locate(ref)
	if err != nil || location.Kind != ports.PKCS11Key {
		return err
	}
	listed, err := openDocument[backedUpKeys](ctx, s.docs, backedUpDocument)
	if err != nil {
		return err
	}
	if backedUp || slices.Contains(listed.Get().Keys, id) {
		slog.Info("a replaced key stays in its token, since a backup names it", "file", keyFile(id), "id", location.ID)
		return nil
	}
	own, err := s.keys.List(ctx, location.Store, ring.Owner())
	if err != nil || !slices.ContainsFunc(own, func(other ports.KeyRef) bool { return slices.Equal(other, ref) }) {
		return err
	}
	return s.keys.Delete(ctx, ref)
}
