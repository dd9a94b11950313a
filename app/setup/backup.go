package setup

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"time"

	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Backups takes backups of a deployment, which may be serving.
type Backups struct {
	Store Store
	Ring  ports.KeyRing
	Now   func() time.Time
}

// Write writes a backup. It writes the audit event first, since a backup that fails halfway has already given out the keys.
func (b Backups) Write(ctx context.Context, by audit.Origin, w io.Writer) error {
	manifest, err := b.manifest(ctx)
	if err != nil {
		return err
	}
	err = b.Store.Record(ctx, by.Did("backup.take", b.Now(), "the state and %d key files", len(manifest.Keys)))
	if errors.Is(err, ports.ErrReplaced) {
		// The files that the Hub has open may be the only copy.
		slog.Warn("taking a backup that the audit log cannot record", "actor", by.Actor, "error", err)
	} else if err != nil {
		return err
	}
	return writeArchive(w, manifest, func(w io.Writer) error { return b.Store.Export(ctx, w) })
}

// manifest is read before the state, so that the state has the certificate of every key that the manifest lists.
func (b Backups) manifest(ctx context.Context) (manifest Manifest, err error) {
	manifest = Manifest{TakenAt: b.Now().UTC(), Keys: map[pki.Fingerprint]ports.KeyRef{}}
	if manifest.Pins, err = ca.ReadPins(ctx, b.Store); err != nil {
		return manifest, err
	}
	needed, err := ca.NeededKeys(ctx, b.Store)
	if err != nil {
		return manifest, err
	}
	wanted, err := ca.WorkloadKeys(ctx, b.Store)
	if err != nil {
		return manifest, err
	}
	held, err := b.Ring.Held()
	if err != nil {
		return manifest, err
	}
	for _, key := range held {
		if manifest.Keys[key], err = b.Ring.Load(key); err != nil {
			return manifest, err
		}
	}
	for _, key := range needed {
		if len(manifest.Keys[key]) == 0 {
			return manifest, fault.LocalState.Errorf("this Hub lacks keys/%s.key, without which a backup could not serve", key.Hex()).
				Code(fault.Conflict).Hint("copy that file into the data directory, from a Hub that has it")
		}
	}
	// A backup without a workload key still restores the fleet, so it is better than none.
	manifest.Lacking = slices.DeleteFunc(wanted, func(key pki.Fingerprint) bool { return slices.Contains(held, key) })
	return manifest, nil
}

// Stored records that a backup with these keys is safely on disk, which a switch of CA or signer waits for.
func (b Backups) Stored(ctx context.Context, by audit.Origin, keys []pki.Fingerprint) error {
	err := ca.RecordBackup(ctx, b.Store, keys, by.Did("backup.store", b.Now(), "checked and on disk, with %d key files", len(keys)))
	if errors.Is(err, ports.ErrReplaced) {
		return nil // the backup is good, and only a switch misses the record
	}
	return err
}

// Restore loads a backup into an empty site. Unless it reports that it loaded it, the
// database is as it was, and the caller empties the directory.
func (s Site) Restore(ctx context.Context, archive *Archive) (loaded bool, err error) {
	if err := s.Home.Begin(ports.Attempt{Pins: archive.Pins}, ports.SetupFiles{Database: s.Database}); err != nil {
		return false, err
	}
	for key, ref := range archive.Keys {
		if err := s.Ring.Save(key, ref); err != nil {
			return false, err
		}
	}
	if err := s.Store.Import(ctx, archive); err != nil {
		// A damaged file makes the import fail before the checksum is reached. Report the damage, which is the cause.
		if ctx.Err() == nil {
			if damage := archive.Verify(); damage != nil {
				return false, damage
			}
		}
		return false, err
	}
	ctx = context.WithoutCancel(ctx)
	event := Operator.Did("backup.restore", s.Now(), "the backup of %s; all tokens are void", archive.TakenAt.Format(time.RFC3339))
	if err := state.RecordRestore(ctx, s.Store, archive.TakenAt, event); err != nil {
		return true, err
	}
	return true, s.Home.Finish()
}
