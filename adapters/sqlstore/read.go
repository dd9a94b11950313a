package sqlstore

import (
	"context"
	"iter"
	"strconv"
	"strings"

	"cyphers.example/scout/ports"
)

const pageSize = 500

// lookup runs a query that an index answers with a few rows.
func lookup[T any](ctx context.Context, s *Store, into fields[T], query string, args ...any) ([]T, error) {
	reader, err := s.take(ctx, s.lookups)
	if err != nil {
		return nil, s.explain(err)
	}
	defer s.lookups.put(reader)
	defer reader.bound(ctx)()
	return read(reader, into, query, args)
}

// lookupOne fails with ports.ErrNotFound if there is no row.
func lookupOne[T any](ctx context.Context, s *Store, into fields[T], query string, args ...any) (none T, err error) {
	rows, err := lookup(ctx, s, into, query, args...)
	switch {
	case err != nil:
		return none, err
	case len(rows) == 0:
		return none, ports.ErrNotFound
	}
	return rows[0], nil
}

// scan runs a query that may go through a whole table.
func scan[T any](ctx context.Context, s *Store, into fields[T], query string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	reader, err := s.take(ctx, s.scans)
	if err != nil {
		return nil, s.explain(err)
	}
	defer s.scans.put(reader)
	reader.ctx = ctx
	return read(reader, into, query, args)
}

func read[T any](reader *session, into fields[T], query string, args []any) (rows []T, err error) {
	err = reader.redial(func() (err error) {
		rows, err = collect(reader, into, query, args...)
		return err
	})
	if err != nil {
		reader.disconnect()
		return nil, reader.explain(err)
	}
	return rows, nil
}

// pages yields rows a page at a time, and holds no connection meanwhile. next returns
// the page after a row, which is the zero value at first.
func pages[T any](next func(last T) ([]T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var last, none T
		for {
			page, err := next(last)
			if err != nil {
				yield(none, err)
				return
			}
			for _, last = range page {
				if !yield(last, nil) {
					return
				}
			}
			if len(page) < pageSize {
				return
			}
		}
	}
}

var onePage = " LIMIT " + strconv.Itoa(pageSize)

// conditions builds a WHERE clause.
type conditions struct {
	clauses []string
	args    []any
}

// add takes a clause with a ? for each argument.
func (c *conditions) add(clause string, args ...any) {
	for _, arg := range args {
		c.args = append(c.args, arg)
		clause = strings.Replace(clause, "?", "$"+strconv.Itoa(len(c.args)), 1)
	}
	c.clauses = append(c.clauses, clause)
}

func (c *conditions) addIf(wanted bool, clause string, args ...any) {
	if wanted {
		c.add(clause, args...)
	}
}

func (c *conditions) where() string {
	if len(c.clauses) == 0 {
		return ""
	}
	return " WHERE " + strings.Join(c.clauses, " AND ")
}
