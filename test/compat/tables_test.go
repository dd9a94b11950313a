//go:build compat

package compat

import (
	"database/sql"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"cyphers.example/scout/test/rig"
)

type (
	// tables is a database's content, by table.
	tables map[string][]row
	row    map[string]sql.NullString
)

// rewritten are the tables whose rows a running Hub changes unasked. The commands show the documents.
var rewritten = []string{"changes", "documents", "nodes"}

// readTables takes a postgres:// URL, or the path of a SQLite file.
func readTables(t *testing.T, location string) tables {
	t.Helper()
	driver, listing := "pgx", "SELECT tablename AS name FROM pg_tables WHERE schemaname = current_schema()"
	if !strings.HasPrefix(location, "postgres://") {
		driver, listing = "sqlite", "SELECT name FROM sqlite_schema WHERE type = 'table'"
		location = "file:" + location + "?mode=ro&_pragma=busy_timeout(60000)"
	}
	db, err := sql.Open(driver, location)
	rig.OK(t, err)
	defer db.Close()
	all := tables{}
	for _, table := range query(t, db, listing) {
		if name := table["name"].String; !slices.Contains(rewritten, name) {
			all[name] = query(t, db, "SELECT * FROM "+name)
		}
	}
	return all
}

func query(t *testing.T, db *sql.DB, statement string) (found []row) {
	t.Helper()
	rows, err := db.Query(statement)
	rig.OK(t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	rig.OK(t, err)
	for rows.Next() {
		slots := make([]any, len(columns))
		for i := range slots {
			slots[i] = new(sql.NullString)
		}
		rig.OK(t, rows.Scan(slots...))
		r := row{}
		for i, column := range columns {
			r[column] = *slots[i].(*sql.NullString)
		}
		found = append(found, r)
	}
	rig.OK(t, rows.Err())
	return found
}

// wantIn fails unless each row is still there, with the same value in each column but those ignored.
func (before tables) wantIn(t *testing.T, after tables, ignored ...string) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if len(before[name]) == 0 {
			t.Errorf("the release stored nothing in %s: have populate fill it", name)
		}
		for _, old := range before[name] {
			kept := func(r row) bool {
				return !slices.ContainsFunc(without(slices.Collect(maps.Keys(old)), ignored), func(column string) bool { return r[column] != old[column] })
			}
			if !slices.ContainsFunc(after[name], kept) {
				t.Errorf("a row of %s is gone or changed: %.400s", name, old)
			}
		}
	}
}

func (r row) String() string {
	var cells []string
	for _, column := range slices.Sorted(maps.Keys(r)) {
		cells = append(cells, column+"="+strconv.Quote(r[column].String))
	}
	return strings.Join(cells, " ")
}
