package sqlstore

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"iter"
	"slices"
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

func eventValues(e audit.Event) []any {
	address, _ := e.Addr.MarshalText() // never fails
	return []any{e.At.UnixMilli(), text(e.Action), text(e.Actor), text(string(address)), textOrNull(e.Agent), text(e.Detail), max(e.Count, 1)}
}

func insertEvent(e audit.Event) statement { return insertRows(e) }

// insertRows names actor_name only if it must, since a backup records its event in a schema of any age.
func insertRows(events ...audit.Event) statement {
	columns, named := eventColumns, slices.ContainsFunc(events, func(e audit.Event) bool { return e.ActorName != "" })
	if named {
		columns += ", actor_name"
	}
	var rows []string
	var args []any
	for _, event := range events {
		first := len(args) + 1
		if args = append(args, eventValues(event)...); named {
			args = append(args, textOrNull(event.ActorName))
		}
		rows = append(rows, "("+placeholders(first, len(args))+")")
	}
	return do(`INSERT INTO events (`+columns+`) VALUES `+strings.Join(rows, ", "), args...)
}

// insertEvents saves round trips, during which every other writer waits. Its statements have one of two lengths,
// since each text is prepared.
func insertEvents(events ...audit.Event) (inserts []statement) {
	for ; len(events) >= eventsPerInsert; events = events[eventsPerInsert:] {
		inserts = append(inserts, insertRows(events[:eventsPerInsert]...))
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

// tally sets told in a row that an older Hub began.
func tally(event audit.Event) statement {
	return do(`INSERT INTO events (`+eventColumns+`, told, actor_name, tally) VALUES ($1, $2, $3, $4, $5, $6, $7, $7, $8, $9)
		ON CONFLICT (tally) WHERE tally IS NOT NULL DO UPDATE SET count = events.count + excluded.count,
		told = COALESCE(events.told, events.count),
		at = CASE WHEN excluded.at > events.at THEN excluded.at ELSE events.at END`,
		append(eventValues(event), textOrNull(event.ActorName), tallyKey(event))...)
}

func tallyKey(e audit.Event) string {
	sum := sha256.Sum256([]byte(jsonText([]any{e.At.Truncate(time.Hour).Unix(), e.Action, e.Actor, e.Addr, e.Agent, e.Detail})))
	return hex.EncodeToString(sum[:16])
}

func selectEventsWith(count string) string {
	return `SELECT at, action, actor, address, agent_id, detail, ` + count + `, actor_name, COALESCE(first_seq, 0), seq FROM events`
}

func eventFields(e *audit.Event) []any {
	return []any{asTime(&e.At), asText(&e.Action), asText(&e.Actor), asParsed(&e.Addr), asText(&e.Agent), &e.Detail, &e.Count, asText(&e.ActorName), &e.FirstID, &e.ID}
}

// eventConditions leaves Since and Limit to the caller.
func eventConditions(filter audit.Filter) (c conditions) {
	c.addIf(filter.Agent != "", `agent_id = ?`, text(filter.Agent))
	c.addIf(filter.Actor != "", `actor = ?`, text(filter.Actor))
	c.addIf(filter.Action != "", `action = ?`, text(filter.Action))
	c.addIf(!filter.Until.IsZero(), `at < ?`, filter.Until.UnixMilli())
	return c
}

// laterAtSameTime has a query of its own, since for (at, seq) > (?, ?) SQLite seeks only by at, and a command to a
// whole fleet gives many events one time.
const laterAtSameTime = `at = ? AND seq > ?`

// selectEvents selects the events that match the filter, and a condition on their place in the log if one is given.
func selectEvents(filter audit.Filter, place string, args ...any) (string, []any) {
	c := eventConditions(filter)
	if place != "" {
		c.add(place, args...)
	} else {
		c.addIf(!filter.Since.IsZero(), `at >= ?`, filter.Since.UnixMilli())
	}
	return selectEventsWith(`count`) + c.where(), c.args
}

// Events implements ports.Audit.
func (s *Store) Events(ctx context.Context, filter audit.Filter) iter.Seq2[audit.Event, error] {
	next := func(last audit.Event) ([]audit.Event, error) {
		if last.ID == 0 && filter.Limit > 0 {
			// Start after the newest event that the limit leaves out, if there is one.
			query, args := selectEvents(filter, "")
			before, err := scan(ctx, s, eventFields, query+` ORDER BY at DESC, seq DESC LIMIT 1 OFFSET `+strconv.Itoa(filter.Limit), args...)
			if err != nil {
				return nil, err
			}
			if len(before) > 0 {
				last = before[0]
			}
		}
		page := func(place string, args ...any) ([]audit.Event, error) {
			query, args := selectEvents(filter, place, args...)
			return scan(ctx, s, eventFields, query+` ORDER BY at, seq`+onePage, args...)
		}
		if last.ID == 0 {
			return page("")
		}
		tied, err := page(laterAtSameTime, last.At.UnixMilli(), int64(last.ID))
		if err != nil || len(tied) == pageSize {
			return tied, err
		}
		later, err := page(`at > ?`, last.At.UnixMilli())
		return append(tied, later...), err
	}
	return func(yield func(audit.Event, error) bool) {
		count := 0
		for row, err := range pages(next) {
			if count++; !yield(row, err) || count == filter.Limit {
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
