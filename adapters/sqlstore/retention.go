package sqlstore

import (
	"context"
	"iter"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// retentionSchema is the first schema that has the retention clock.
const retentionSchema = 3

// restoreRetentionClock sets the clock from a backup. For one that lacks it, it does what the migration does.
func restoreRetentionClock(millis *int64) statement {
	return do(`UPDATE changes SET retention_clock = COALESCE($1,
		(SELECT at FROM events ORDER BY seq DESC LIMIT 1), (SELECT issued_at FROM certificates ORDER BY seq DESC LIMIT 1))`, millis)
}

// storedClock is zero if the clock has never run.
func (s *Store) storedClock(ctx context.Context) (time.Time, error) {
	return lookupOne(ctx, s, func(t *time.Time) []any { return []any{asTime(t)} }, `SELECT retention_clock FROM changes`)
}

// RetentionTime implements ports.RetentionTime.
func (s *Store) RetentionTime(ctx context.Context, now time.Time) (time.Time, error) {
	clock, err := s.storedClock(ctx)
	if latest := clock.Add(ports.RetentionLead); err != nil || !clock.IsZero() && latest.Before(now) {
		return latest, err
	}
	return now, nil
}

// RetentionClock implements ports.Retention.
func (s *Store) RetentionClock(ctx context.Context, now time.Time) (time.Time, error) {
	if clock, err := s.storedClock(ctx); err != nil || !clock.IsZero() {
		return clock, err
	}
	err := s.writeAll(ctx, do(`UPDATE changes SET retention_clock = COALESCE(retention_clock, (SELECT at FROM events ORDER BY seq LIMIT 1), $1)`, now.UnixMilli()))
	if err != nil {
		return time.Time{}, err
	}
	return s.storedClock(ctx)
}

// AdvanceRetentionClock implements ports.Retention.
func (s *Store) AdvanceRetentionClock(ctx context.Context, from, to time.Time) error {
	return s.writeAll(ctx, do(`UPDATE changes SET retention_clock = $2 WHERE retention_clock = $1`, from.UnixMilli(), to.UnixMilli()).orRefuse(ports.ErrConflict))
}

// DeleteEvents implements ports.Retention.
func (s *Store) DeleteEvents(ctx context.Context, before time.Time, event audit.Event) error {
	// The newest row stays, or SQLite would give its id out again. If deleting its own events counted, each would cause the next for ever.
	const oldest = `DELETE FROM events WHERE seq IN (SELECT seq FROM events WHERE at < $1 AND seq < (` + newestEvent + `) ORDER BY at LIMIT $2)
		RETURNING action <> $3`
	if err := s.deleteInBatches(ctx, event, oldest, before.UnixMilli(), int64(forgetBatch), text(event.Action)); err != nil {
		return err
	}
	return s.write(ctx, func(tx *transaction) error {
		last, err := tx.number(`SELECT COALESCE(MAX(seq), 0) FROM events WHERE seq = (`+newestEvent+`) AND at < $1 AND action <> $2`, before.UnixMilli(), text(event.Action))
		if last == 0 || err != nil {
			return err
		}
		// The record of its deletion takes its place as the newest.
		return tx.execAll(tally(event), do(retell, tallyKey(event)), do(`DELETE FROM events WHERE seq = $1`, last))
	})
}

// DeleteHubCertificates implements ports.Retention.
func (s *Store) DeleteHubCertificates(ctx context.Context, before time.Time, event audit.Event) error {
	const expired = `DELETE FROM hub_certificates WHERE serial IN (SELECT serial FROM hub_certificates WHERE not_after < $1 LIMIT $2) RETURNING TRUE`
	return s.deleteInBatches(ctx, event, expired, before.UnixMilli(), int64(forgetBatch))
}

// deleteInBatches repeats a query that deletes up to forgetBatch rows, and returns for each whether it counts.
func (s *Store) deleteInBatches(ctx context.Context, event audit.Event, query string, args ...any) error {
	for {
		var deleted []bool
		err := s.write(ctx, func(tx *transaction) error {
			rows, err := tx.query(query, args...)
			if err != nil {
				return err
			}
			if deleted, err = collect(tx.database, itself[bool], rows); err != nil {
				return err
			}
			var count int64
			for _, counts := range deleted {
				if counts {
					count++
				}
			}
			return tx.tallyDeleted(event, count)
		})
		if err != nil || len(deleted) < forgetBatch {
			return err
		}
	}
}

func (tx *transaction) tallyDeleted(event audit.Event, rows int64) error {
	if event.Count = rows; rows == 0 {
		return nil
	}
	return tx.execAll(tally(event))
}

type expiredRow struct {
	ports.ExpiredCertificate
	notAfter, seq int64
}

func (r *expiredRow) fields() []any {
	return []any{asText(&r.Agent), asParsed(&r.Serial), &r.notAfter, &r.seq}
}

// ExpiredCertificates implements ports.Retention.
func (s *Store) ExpiredCertificates(ctx context.Context, before time.Time) iter.Seq2[ports.ExpiredCertificate, error] {
	next := func(last expiredRow) ([]expiredRow, error) {
		return scan(ctx, s, (*expiredRow).fields, `SELECT agent_id, serial, not_after, seq FROM certificates
			WHERE state IN ('retired', 'revoked') AND (not_after, seq) > ($1, $2) AND not_after < $3 AND ended_at < $4
			ORDER BY not_after, seq`+onePage, last.notAfter, last.seq, before.UnixMilli(), before.Add(-lineage.Overlap).UnixMilli())
	}
	return func(yield func(ports.ExpiredCertificate, error) bool) {
		for row, err := range pages(next) {
			if !yield(row.ExpiredCertificate, err) {
				return
			}
		}
	}
}

// DeleteCertificates implements ports.Retention.
func (s *Store) DeleteCertificates(ctx context.Context, deletions []ports.CertificateDeletion, event audit.Event) error {
	return s.write(ctx, func(tx *transaction) error {
		var serials []pki.Serial
		for _, d := range deletions {
			// The new revision keeps a Hub that has read the old floor from writing it back.
			current, err := tx.changed(do(`UPDATE agents SET floor_generation = $3, revision = revision + CASE WHEN floor_generation = $3 THEN 0 ELSE 1 END
				WHERE id = $1 AND revision = $2`, text(d.Agent.ID), d.Agent.Revision, int64(d.Agent.Floor)))
			if err != nil {
				return err
			}
			if current > 0 {
				serials = append(serials, d.Serials...)
			}
		}
		deleted, err := tx.changed(do(`DELETE FROM certificates WHERE serial IN `+listed, list(serials, pki.Serial.String)))
		if err != nil {
			return err
		}
		return tx.tallyDeleted(event, deleted)
	})
}
