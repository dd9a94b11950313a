package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"iter"
	"strconv"
	"strings"

	"cyphers.example/scout/ports"
)

const pageSize = 500

// fields lists where each column of a row goes in a T.
type fields[T any] func(*T) []any

func itself[T any](value *T) []any { return []any{value} }

// collect reads and closes a query's rows.
func collect[T any](d *database, into fields[T], rows *sql.Rows) (all []T, err error) {
	defer rows.Close()
	var row, zero T
	for targets := into(&row); rows.Next(); row = zero {
		if err := rows.Scan(targets...); err != nil {
			return nil, d.explain(cmp.Or(rows.Err(), d.damaged(err)))
		}
		all = append(all, row)
	}
	return all, d.explain(rows.Err())
}

// lookup runs a query that an index answers with a few rows. The query is prepared once, so its text must be fixed.
func lookup[T any](ctx context.Context, s *Store, into fields[T], query string, args ...any) ([]T, error) {
	return pass(ctx, &s.condition.reads, func(ctx context.Context) ([]T, error) {
		prepared, err := s.prepare(ctx, s.lookups, query)
		if err != nil {
			return nil, err
		}
		rows, err := prepared.QueryContext(ctx, args...)
		if err != nil {
			return nil, s.explain(err)
		}
		return collect(&s.database, into, rows)
	})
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
	return pass(ctx, &s.condition.reads, func(ctx context.Context) ([]T, error) {
		rows, err := s.scans.QueryContext(ctx, s.dialect.Replace(query), args...)
		if err != nil {
			return nil, s.explain(err)
		}
		return collect(&s.database, into, rows)
	})
}

// pages yields rows one page at a time, and holds no connection between pages. next returns the page after a given
// row, which is the zero value for the first page.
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
