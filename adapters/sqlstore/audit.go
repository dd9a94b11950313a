package sqlstore

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/ports"
)

const (
	eventColumns = `at, action, actor, address, agent_id, detail, count`
	// forgetBatch limits how long a deletion keeps other writers waiting.
	forgetBatch     = 2000
	eventsPerInsert = 25
)

func insertEvent(e audit.Event) statement {
	address, _ := e.Addr.MarshalText() // never fails
	return do(`INSERT INTO events (`+eventColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
		e.At.UnixMilli(), text(e.Action), text(e.Actor), text(string(address)), textOrNull(e.Agent), text(e.Detail), max(e.Count, 1))
}

// insertEvents saves round trips, during which every other writer waits. Its statements have one of two texts,
// since each text is prepared.
func insertEvents(events ...audit.Event) (inserts []statement) {
	for ; len(events) >= eventsPerInsert; events = events[eventsPerInsert:] {
		var rows []string
		var args []any
		for _, event := range events[:eventsPerInsert] {
			n := len(args)
			rows = append(rows, fmt.Sprintf("($%d, $%d, $%d, $%d, $%d, $%d, $%d)", n+1, n+2, n+3, n+4, n+5, n+6, n+7))
			args = append(args, insertEvent(event).args...)
		}
		inserts = append(inserts, do(`INSERT INTO events (`+eventColumns+`) VALUES `+strings.Join(rows, ", "), args...))
	}
	for _, event := range events {
		inserts = append(inserts, insertEvent(event))
	}
	return inserts
}

// Record implements ports.Audit.
func (s *Store) Record(ctx context.Context, events ...audit.Event) error {
	return s.writeAll(ctx, insertEvents(events...)...)
}

// Tally implements ports.Audit.
func (s *Store) Tally(ctx context.Context, events ...audit.Event) error {
	tallies := make([]statement, len(events))
	for i, event := range events {
		tallies[i] = tally(event)
	}
	return s.writeAll(ctx, tallies...)
}

func tally(event audit.Event) statement {
	return do(`INSERT INTO events (`+eventColumns+`, tally) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
		ON CONFLICT (tally) WHERE tally IS NOT NULL DO UPDATE SET count = events.count + excluded.count,
		at = CASE WHEN excluded.at > events.at THEN excluded.at ELSE events.at END`,
		append(insertEvent(event).args, tallyKey(event))...)
}

func tallyKey(e audit.Event) string {
	sum := sha256.Sum256([]byte(jsonText([]any{e.At.Truncate(time.Hour).Unix(), e.Action, e.Actor, e.Addr, e.Agent, e.Detail})))
	return hex.EncodeToString(sum[:16])
}

type eventRow struct {
	audit.Event
	seq int64
}

func (r *eventRow) fields() []any {
	return []any{asTime(&r.At), asText(&r.Action), asText(&r.Actor), asParsed(&r.Addr), asText(&r.Agent), &r.Detail, &r.Count, &r.seq}
}

// laterAtSameTime has a query of its own, since for (at, seq) > (?, ?) SQLite seeks only by at, and a command to a
// whole fleet gives many events one time.
const laterAtSameTime = `at = ? AND seq > ?`

// selectEvents selects the events that match the filter, and a condition on their place in the log if one is given.
func selectEvents(filter audit.Filter, place string, args ...any) (string, []any) {
	var c conditions
	c.addIf(filter.Agent != "", `agent_id = ?`, text(filter.Agent))
	c.addIf(filter.Actor != "", `actor = ?`, text(filter.Actor))
	c.addIf(filter.Action != "", `action = ?`, text(filter.Action))
	c.addIf(!filter.Until.IsZero(), `at < ?`, filter.Until.UnixMilli())
	if place != "" {
		c.add(place, args...)
	} else {
		c.addIf(!filter.Since.IsZero(), `at >= ?`, filter.Since.UnixMilli())
	}
	return `SELECT ` + eventColumns + `, seq FROM events` + c.where(), c.args
}

// Events implements ports.Audit.
func (s *Store) Events(ctx context.Context, filter audit.Filter) iter.Seq2[audit.Event, error] {
	next := func(last eventRow) ([]eventRow, error) {
		if last.seq == 0 && filter.Limit > 0 {
			// Start after the newest event that the limit leaves out, if there is one.
			query, args := selectEvents(filter, "")
			before, err := scan(ctx, s, (*eventRow).fields, query+` ORDER BY at DESC, seq DESC LIMIT 1 OFFSET `+strconv.Itoa(filter.Limit), args...)
			if err != nil {
				return nil, err
			}
			if len(before) > 0 {
				last = before[0]
			}
		}
		page := func(place string, args ...any) ([]eventRow, error) {
			query, args := selectEvents(filter, place, args...)
			return scan(ctx, s, (*eventRow).fields, query+` ORDER BY at, seq`+onePage, args...)
		}
		if last.seq == 0 {
			return page("")
		}
		tied, err := page(laterAtSameTime, last.At.UnixMilli(), last.seq)
		if err != nil || len(tied) == pageSize {
			return tied, err
		}
		later, err := page(`at > ?`, last.At.UnixMilli())
		return append(tied, later...), err
	}
	return func(yield func(audit.Event, error) bool) {
		count := 0
		for row, err := range pages(next) {
			if count++; !yield(row.Event, err) || count == filter.Limit {
				return
			}
		}
	}
}

// ForgetEvents implements ports.Audit.
func (s *Store) ForgetEvents(ctx context.Context, before time.Time) error {
	oldest := do(`DELETE FROM events WHERE seq IN (SELECT seq FROM events WHERE at < $1 ORDER BY at LIMIT $2)`,
		before.UnixMilli(), int64(forgetBatch)).orRefuse(ports.ErrNotFound)
	for {
		if err := s.writeAll(ctx, oldest); errors.Is(err, ports.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
