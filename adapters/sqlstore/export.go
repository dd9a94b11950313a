package sqlstore

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"strings"
)

// An export is lines of JSON: a header, and then for each table its heading, an array for
// each row, and null. It names its columns, so that it still fits once a migration has added some.
type (
	exportHeader struct {
		Schema int64 `json:"schema"`
		Tables int   `json:"tables"`
	}
	heading struct {
		Table   string   `json:"table"`
		Columns []string `json:"columns"`
	}
)

// exported are the tables that a backup holds. The live Hubs and the change counter are of the moment.
var exported = []string{"documents", "tokens", "agents", "certificates", "hub_certificates", "sightings", "reports", "events"}

// columnType is how a table's column passes through JSON, whichever database holds it.
type columnType struct{ name, declared string }

// slot returns a place for one of the column's values, or for NULL.
func (c columnType) slot() any {
	switch c.declared {
	case "BIGINT", "INT8":
		return new(*int64)
	case "BOOLEAN", "BOOL":
		return new(*bool)
	case "BLOB", "BYTEA":
		return new(*[]byte)
	}
	return new(*string)
}

// columns leaves out seq, which only orders the rows.
func (s *session) columns(table string) (columns []columnType, order string, err error) {
	rows, err := s.conn.QueryContext(s.ctx, "SELECT * FROM "+table+" LIMIT 0")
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
		} else {
			columns = append(columns, columnType{t.Name(), t.DatabaseTypeName()})
		}
	}
	return columns, order, rows.Err()
}

// bulk runs a long transaction on a connection of its own.
func (s *Store) bulk(ctx context.Context, begin string, do func(*session) error) error {
	ctx, cancel := context.WithTimeout(ctx, bulkPatience)
	defer cancel()
	session := s.newSession()
	session.ctx = ctx
	defer session.disconnect()
	return s.explain(session.transact(begin, func() error { return do(session) }))
}

// Export implements ports.Backup.
func (s *Store) Export(ctx context.Context, w io.Writer) error {
	buffered := bufio.NewWriter(w)
	err := s.bulk(ctx, s.beginSnapshot, func(s *session) error { return s.export(json.NewEncoder(buffered)) })
	// The buffer keeps the writer's own error, which is no fault of the database.
	if failed := buffered.Flush(); failed != nil {
		return failed
	}
	return err
}

func (s *session) export(out *json.Encoder) error {
	schema, err := s.number(`SELECT MAX(version) FROM migrations`)
	if err != nil {
		return err
	}
	if err := out.Encode(exportHeader{schema, len(exported)}); err != nil {
		return err
	}
	for _, table := range exported {
		if err := s.exportTable(out, table); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) exportTable(out *json.Encoder, table string) error {
	columns, order, err := s.columns(table)
	if err != nil {
		return err
	}
	head := heading{Table: table}
	var row []any
	for _, c := range columns {
		head.Columns, row = append(head.Columns, c.name), append(row, c.slot())
	}
	if err := out.Encode(head); err != nil {
		return err
	}
	err = s.each(func(rows *sql.Rows) error {
		if err := rows.Scan(row...); err != nil {
			return s.damaged(err)
		}
		return out.Encode(row)
	}, fmt.Sprintf("SELECT %s FROM %s%s", strings.Join(head.Columns, ", "), table, order))
	if err != nil {
		return err
	}
	return out.Encode(nil)
}
