package sqlstore

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
)

// An export is lines of JSON: a header, and then for each table a header, an array for each row, and null. It
// names its columns, so that it still imports after a migration has added some.
type (
	exportHeader struct {
		Schema int64 `json:"schema"`
		Tables int   `json:"tables"`
		// RetentionClock is in milliseconds.
		RetentionClock *int64 `json:"retention_clock,omitempty"`
	}
	tableHeader struct {
		Table   string   `json:"table"`
		Columns []string `json:"columns"`
	}
)

// exported are the tables that a backup holds. It leaves out the live Hubs, the change counter and the sessions.
var exported = []string{"documents", "tokens", "agents", "certificates", "hub_certificates", "sightings", "reports", "events", "workload_certificates"}

// exportedAt leaves out the tables that a schema does not have yet.
func exportedAt(schema int64) []string {
	const workloadSchema = 4
	if schema < workloadSchema {
		return exported[:slices.Index(exported, "workload_certificates")]
	}
	return exported
}

// columnType is a column's name and its declared type in either database.
type columnType struct{ name, declared string }

// slot returns a pointer that can hold one of the column's values, or NULL.
func (c columnType) slot() any {
	switch c.declared {
	case "BIGINT", "INT8", "INTEGER":
		return new(*int64)
	case "BOOLEAN", "BOOL":
		return new(*bool)
	case "BLOB", "BYTEA":
		return new(*[]byte)
	}
	return new(*string)
}

// columns leaves out seq where it only orders the rows.
func (tx *transaction) columns(table string, schema int64) (columns []columnType, order string, err error) {
	rows, err := tx.query("SELECT * FROM " + table + " LIMIT 0")
	if err != nil {
		return nil, "", err
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	if err != nil {
		return nil, "", err
	}
	for _, t := range types {
		if t.Name() == "seq" {
			order = " ORDER BY seq"
		}
		if t.Name() != "seq" || table == "events" && schema >= eventIDSchema {
			columns = append(columns, columnType{t.Name(), t.DatabaseTypeName()})
		}
	}
	return columns, order, rows.Err()
}

// Export implements ports.Backup.
func (s *Store) Export(ctx context.Context, w io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout)
	defer cancel()
	buffered := bufio.NewWriter(w)
	db := s.backups
	if s.checkFiles() != nil {
		db = s.probes // only a connection that is open already can still read the files
	}
	err := s.transact(ctx, db, snapshot, "", func(tx *transaction) error { return tx.export(json.NewEncoder(buffered)) })
	// Flush returns the writer's own error, which must not be blamed on the database.
	if failed := buffered.Flush(); failed != nil {
		return failed
	}
	return err
}

func (tx *transaction) export(out *json.Encoder) error {
	schema, err := tx.number(`SELECT MAX(version) FROM migrations`)
	if err != nil {
		return err
	}
	header := exportHeader{Schema: schema, Tables: len(exportedAt(schema))}
	if schema >= retentionSchema {
		if err := tx.sql.QueryRowContext(tx.ctx, `SELECT retention_clock FROM changes`).Scan(&header.RetentionClock); err != nil {
			return err
		}
	}
	if err := out.Encode(header); err != nil {
		return err
	}
	for _, table := range exportedAt(schema) {
		if err := tx.exportTable(out, table, schema); err != nil {
			return err
		}
	}
	return nil
}

func (tx *transaction) exportTable(out *json.Encoder, table string, schema int64) error {
	columns, order, err := tx.columns(table, schema)
	if err != nil {
		return err
	}
	head := tableHeader{Table: table}
	var row []any
	for _, c := range columns {
		head.Columns, row = append(head.Columns, c.name), append(row, c.slot())
	}
	if err := out.Encode(head); err != nil {
		return err
	}
	rows, err := tx.query(fmt.Sprintf("SELECT %s FROM %s%s", strings.Join(head.Columns, ", "), table, order))
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(row...); err != nil {
			return cmp.Or(rows.Err(), tx.damaged(err))
		}
		if err := out.Encode(row); err != nil {
			return err
		}
	}
	if err := rows.Err(); err != nil {
		return err
	}
	return out.Encode(nil)
}
