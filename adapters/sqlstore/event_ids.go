package sqlstore

import (
	"context"
	"iter"
	"strconv"
	"time"

	"cyphers.example/scout/domain/audit"
)

// An event's id is its seq. Only the holder of the writers' lock makes one, so ids are committed in order.
const (
	// eventIDSchema is the first schema whose backups hold the ids.
	eventIDSchema = 10

	newestEvent = `SELECT COALESCE(MAX(seq), 0) FROM events`
	// PostgreSQL's dialect replaces these two.
	nextEventSeq = `(SELECT MAX(seq) + 1 FROM events)`
	withOwnSeq   = `/* with its own seq */`

	retell = `UPDATE events SET first_seq = COALESCE(first_seq, seq), seq = ` + nextEventSeq + `, told = count WHERE count > told AND tally = $1`
)

// NewestEvent implements ports.EventLog.
func (s *Store) NewestEvent(ctx context.Context) (audit.ID, error) {
	return lookupOne(ctx, s, itself[audit.ID], newestEvent)
}

// EventsBetween implements ports.EventLog.
func (s *Store) EventsBetween(ctx context.Context, filter audit.Filter, after, through audit.ID) iter.Seq2[audit.Event, error] {
	page := func(after audit.ID, order string) ([]audit.Event, error) {
		c := eventConditions(filter)
		c.addIf(!filter.Since.IsZero(), `at >= ?`, filter.Since.UnixMilli())
		c.add(`seq > ? AND seq <= ?`, int64(after), int64(through))
		return scan(ctx, s, eventFields, selectEventsWith(`COALESCE(told, count)`)+c.where()+order, c.args...)
	}
	return pages(func(last audit.Event) ([]audit.Event, error) {
		if last.ID == 0 && filter.Limit > 0 {
			leftOut, err := page(after, ` ORDER BY seq DESC LIMIT 1 OFFSET `+strconv.Itoa(filter.Limit))
			if err != nil {
				return nil, err
			}
			if len(leftOut) > 0 {
				last = leftOut[0]
			}
		}
		return page(max(after, last.ID), ` ORDER BY seq`+onePage)
	})
}

// RetellEvents implements ports.EventLog.
func (s *Store) RetellEvents(ctx context.Context) error {
	grown, err := lookup(ctx, s, itself[string], `SELECT tally FROM events WHERE count > told LIMIT $1`, int64(forgetBatch))
	if err != nil {
		return err
	}
	moves := make([]statement, len(grown))
	for i, key := range grown {
		moves[i] = do(retell, key)
	}
	return s.writeAll(ctx, moves...)
}

// skipEventIDs follows an import. The lost database gave out ids after its backup, and so may an earlier restore
// of any backup. The time in microseconds is above them all, unless the clock is behind.
func (tx *transaction) skipEventIDs(now time.Time) error {
	const unlikelyCount = 1_000_000_000
	newest, err := tx.number(newestEvent)
	if err != nil {
		return err
	}
	next := now.UnixMicro()
	if next <= newest {
		next = newest + unlikelyCount
	}
	event := audit.Origin{Actor: audit.Hub}.Did("audit.skip", now, "a restore skipped the ids after %d, since the events that had them are lost", newest)
	err = tx.exec(`INSERT INTO events (`+eventColumns+`, seq) `+withOwnSeq+` VALUES (`+placeholders(1, 8)+`)`, append(eventValues(event), next)...)
	if err != nil || tx.sockets == nil {
		return err
	}
	return tx.exec(`SELECT setval(pg_get_serial_sequence('events', 'seq'), $1)`, next)
}
