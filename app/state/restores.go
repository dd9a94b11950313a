package state

import (
	"context"
	"slices"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/ports"
)

const restoresDocument ports.DocumentName = "restores"

const maxRestores = 32

// Restores are the times whose changes the database has lost.
type Restores struct {
	Gaps []gap `json:"gaps"`
}

// gap runs from a backup to its restore, in milliseconds.
type gap struct {
	Backup  int64 `json:"backup"`
	Restore int64 `json:"restore"`
}

// Lost reports whether a time in milliseconds lies between a backup and its restore.
func (r Restores) Lost(millis int64) bool {
	return slices.ContainsFunc(r.Gaps, func(g gap) bool { return g.Backup <= millis && millis <= g.Restore })
}

// Latest is the time of the latest restore in milliseconds, or 0.
func (r Restores) Latest() (millis int64) {
	for _, g := range r.Gaps {
		millis = max(millis, g.Restore)
	}
	return millis
}

func openRestores(ctx context.Context, store ports.Documents) (*Document[Restores], error) {
	return Open(ctx, store, restoresDocument, func() Restores { return Restores{} })
}

// ReadRestores reads them from the database.
func ReadRestores(ctx context.Context, store ports.Documents) (Restores, error) {
	document, err := openRestores(ctx, store)
	return document.Get(), err
}

// RecordRestore stores that a backup was restored at the event's time.
func RecordRestore(ctx context.Context, store ports.Documents, backup time.Time, event audit.Event) error {
	document, err := openRestores(ctx, store)
	if err != nil {
		return err
	}
	return document.Update(ctx, func(r *Restores) ([]audit.Event, error) {
		r.Gaps = append(r.Gaps[max(0, len(r.Gaps)+1-maxRestores):], gap{backup.UnixMilli(), event.At.UnixMilli()})
		return []audit.Event{event}, nil
	})
}
