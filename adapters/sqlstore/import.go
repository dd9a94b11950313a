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
	"time"

	"cyphers.example/scout/domain/fault"
)

// Import implements ports.Backup.
func (s *Store) Import(ctx context.Context, r io.Reader) error {
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout)
	defer cancel()
	return s.transact(ctx, s.backups, readWrite, s.lockImport, func(tx *transaction) error {
		if err := tx.checkEmpty(); err != nil {
			return err
		}
		if err := tx.load(json.NewDecoder(r)); err != nil {
			return err
		}
		if err := tx.skipEventIDs(time.Now()); err != nil {
			return err
		}
		return tx.execAll(append([]statement{do(`UPDATE tokens SET revoked = TRUE`), do(`DELETE FROM sessions`), countChange}, voidApprovals...)...)
	})
}

func (tx *transaction) checkEmpty() error {
	for _, table := range exported {
		rows, err := tx.number("SELECT COUNT(*) FROM " + table)
		if err != nil {
			return err
		}
		if rows > 0 {
			return fault.LocalState.Errorf("%s already holds a deployment", tx.name).Code(fault.Conflict).
				Hint("restore into an empty database")
		}
	}
	return nil
}

func (tx *transaction) load(in *json.Decoder) error {
	var header exportHeader
	if err := in.Decode(&header); err != nil {
		return badBackup(err)
	}
	if header.Schema > int64(len(migrations)) {
		return tooNew("the backup", header.Schema)
	}
	if header.Schema < 1 || header.Tables < 1 {
		return badBackup(errors.New("it has no header"))
	}
	for range header.Tables {
		var head tableHeader
		if err := in.Decode(&head); err != nil {
			return badBackup(err)
		}
		if err := tx.explain(tx.loadTable(in, head)); fault.KindOf(err) == fault.Internal {
			return badBackup(err) // the database rejected a row
		} else if err != nil {
			return err
		}
	}
	if _, err := in.Token(); !errors.Is(err, io.EOF) {
		return badBackup(cmp.Or(err, errors.New("something follows its last table")))
	}
	return tx.execAll(restoreRetentionClock(header.RetentionClock))
}

// loadTable checks the names of the table and its columns against the schema, since they go into SQL.
func (tx *transaction) loadTable(in *json.Decoder, head tableHeader) error {
	if !slices.Contains(exported, head.Table) {
		return badBackup(fmt.Errorf("there is no table %q", head.Table))
	}
	known, _, err := tx.columns(head.Table, int64(len(migrations)))
	if err != nil {
		return err
	}
	var slots []any
	for _, name := range head.Columns {
		i := slices.IndexFunc(known, func(c columnType) bool { return c.name == name })
		if i < 0 {
			return badBackup(fmt.Errorf("%s has no column %q", head.Table, name))
		}
		slots = append(slots, known[i].slot())
	}
	insert := fmt.Sprintf("INSERT INTO %s (%s) %s VALUES (%s)", head.Table, strings.Join(head.Columns, ", "), withOwnSeq, placeholders(1, len(slots)))
	for {
		row := slices.Clone(slots) // JSON is decoded through the pointers that it holds
		if err := in.Decode(&row); err != nil {
			return badBackup(err)
		}
		if row == nil {
			return nil
		}
		if len(row) != len(slots) {
			return badBackup(fmt.Errorf("a row of %s has %d values", head.Table, len(row)))
		}
		if err := tx.exec(insert, row...); err != nil {
			return err
		}
	}
}

func badBackup(err error) error {
	return fault.LocalState.Errorf("cannot read the backup's state: %w", err).Hint("use another backup")
}
