package sqlstore

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"cyphers.example/scout/domain/fault"
)

// Import implements ports.Backup.
func (s *Store) Import(ctx context.Context, r io.Reader) error {
	return s.bulk(ctx, s.beginBulk, func(s *session) error {
		if err := s.checkEmpty(); err != nil {
			return err
		}
		if err := s.load(json.NewDecoder(r)); err != nil {
			return err
		}
		return s.script(`UPDATE tokens SET revoked = TRUE; UPDATE changes SET counter = counter + 1`)
	})
}

func (s *session) checkEmpty() error {
	for _, table := range exported {
		rows, err := s.number("SELECT COUNT(*) FROM " + table)
		if err != nil {
			return err
		}
		if rows > 0 {
			return fault.LocalState.Errorf("%s already holds a deployment", s.name).Code(fault.Conflict).
				Hint("restore into an empty database")
		}
	}
	return nil
}

func (s *session) load(in *json.Decoder) error {
	var header exportHeader
	if err := in.Decode(&header); err != nil {
		return unreadable(err)
	}
	if header.Schema > int64(len(migrations)) {
		return tooNew("the backup", header.Schema)
	}
	if header.Schema < 1 || header.Tables < 1 {
		return unreadable(errors.New("it has no header"))
	}
	for range header.Tables {
		var head heading
		if err := in.Decode(&head); err != nil {
			return unreadable(err)
		}
		if err := s.explain(s.loadTable(in, head)); fault.KindOf(err) == fault.Internal {
			return unreadable(err) // the database rejected a row
		} else if err != nil {
			return err
		}
	}
	if _, err := in.Token(); !errors.Is(err, io.EOF) {
		return unreadable(cmp.Or(err, errors.New("something follows its last table")))
	}
	return nil
}

// loadTable lets only names that the schema has into its SQL.
func (s *session) loadTable(in *json.Decoder, head heading) error {
	if !slices.Contains(exported, head.Table) {
		return unreadable(fmt.Errorf("there is no table %q", head.Table))
	}
	known, _, err := s.columns(head.Table)
	if err != nil {
		return err
	}
	var slots []any
	var marks []string
	for n, name := range head.Columns {
		i := slices.IndexFunc(known, func(c columnType) bool { return c.name == name })
		if i < 0 {
			return unreadable(fmt.Errorf("%s has no column %q", head.Table, name))
		}
		slots, marks = append(slots, known[i].slot()), append(marks, fmt.Sprint("$", n+1))
	}
	insert := fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)", head.Table, strings.Join(head.Columns, ", "), strings.Join(marks, ", "))
	for {
		row := slices.Clone(slots) // JSON is decoded through the pointers that it holds
		if err := in.Decode(&row); err != nil {
			return unreadable(err)
		}
		if row == nil {
			return nil
		}
		if len(row) != len(slots) {
			return unreadable(fmt.Errorf("a row of %s has %d values", head.Table, len(row)))
		}
		if err := s.exec(insert, row...); err != nil {
			return err
		}
	}
}

func unreadable(err error) error {
	return fault.LocalState.Errorf("cannot read the backup's state: %w", err).Hint("use another backup")
}
