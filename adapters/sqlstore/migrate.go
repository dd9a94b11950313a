package sqlstore

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"io/fs"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"modernc.org/sqlite"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// A released migration never changes. A new one only adds, because older Hubs keep running while a cluster is
// upgraded, and older backups must still import.
//
//go:embed migrations/*.sql
var migrationFiles embed.FS

// migrations are in order: the nth makes version n.
var migrations, _ = fs.Glob(migrationFiles, "migrations/*.sql")

// openSchema reads the schema's version and hands it to ready. It takes no lock, so a Hub or a command that
// is cut off while it starts holds nobody up.
func (s *Store) openSchema(ctx context.Context, ready func(*Store, context.Context, int64) error) error {
	reading, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// SQLite does not wait for its lock while another process puts a new file in WAL mode.
	version, err := schemaVersion(reading, s.probes)
	for ; isBusy(err) && reading.Err() == nil; version, err = schemaVersion(reading, s.probes) {
		time.Sleep(10 * time.Millisecond)
	}
	// One statement prepared on two connections shows a pooler that gives them the same session.
	for _, db := range []*sql.DB{s.probes, s.lookups} {
		if err == nil && s.sockets != nil {
			err = db.QueryRowContext(reading, `SELECT 1`).Scan(new(int64))
		}
	}
	if err != nil {
		return s.explain(err)
	}
	if version > int64(len(migrations)) {
		return tooNew(s.name, version)
	}
	if err := ready(s, ctx, version); err != nil || s.files == nil {
		return err
	}
	// Reading opens the log of a new file, which this connection then keeps in place.
	if _, err := schemaVersion(ctx, s.probes); err != nil {
		return s.explain(err)
	}
	return s.files.remember()
}

const selectVersion = `SELECT COALESCE(MAX(version), 0) FROM migrations`

// schemaVersion is 0 for an unused database.
func schemaVersion(ctx context.Context, db *sql.DB) (version int64, err error) {
	if err = db.QueryRowContext(ctx, selectVersion).Scan(&version); isMissingTable(err) {
		return 0, nil
	}
	return version, err
}

func isMissingTable(err error) bool {
	if cause, ok := errors.AsType[*pgconn.PgError](err); ok {
		return cause.Code == "42P01"
	}
	cause, ok := errors.AsType[*sqlite.Error](err)
	return ok && strings.Contains(cause.Error(), "no such table") // it has no code of its own
}

var errUnused = fault.LocalState.Errorf("a Hub's database was %w", ports.ErrNotFound)

func (*Store) requireSchema(_ context.Context, version int64) error {
	if version == 0 {
		return errUnused
	}
	return nil
}

// migrate upgrades the schema, if it is behind, as the only writer.
func (s *Store) migrate(ctx context.Context, version int64) error {
	if version == int64(len(migrations)) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout)
	defer cancel()
	return s.transactLocked(ctx, s.lockMigration, (*transaction).applyMigrations)
}

// applyMigrations reads the version again, since another Hub may have migrated in the meantime.
func (tx *transaction) applyMigrations() error {
	if err := tx.exec(`CREATE TABLE IF NOT EXISTS migrations (version BIGINT NOT NULL PRIMARY KEY)`); err != nil {
		return err
	}
	version, err := tx.number(selectVersion)
	if err != nil {
		return err
	}
	if version > int64(len(migrations)) {
		return tooNew(tx.name, version)
	}
	for ; version < int64(len(migrations)); version++ {
		script, err := migrationFiles.ReadFile(migrations[version])
		if err != nil {
			return err
		}
		if err := tx.exec(string(script)); err != nil {
			return err
		}
		if err := tx.exec(`INSERT INTO migrations (version) VALUES ($1)`, version+1); err != nil {
			return err
		}
	}
	return nil
}

func tooNew(what string, version int64) error {
	return fault.LocalState.Errorf("%s is from a newer release: its schema is version %d, and this program knows up to %d", what, version, len(migrations)).
		Hint("upgrade scout-hub")
}
