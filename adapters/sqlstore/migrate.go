package sqlstore

import (
	"context"
	"embed"
	"io/fs"
	"time"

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

// migrate runs ready, which checks or upgrades the schema, as the only writer.
func (s *Store) migrate(ctx context.Context, ready func(*transaction) error) error {
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout)
	defer cancel()
	// SQLite does not wait for its lock while another process puts a new file in WAL mode.
	err := s.writer.PingContext(ctx)
	for start := time.Now(); isBusy(err) && time.Since(start) < timeout; err = s.writer.PingContext(ctx) {
		time.Sleep(10 * time.Millisecond)
	}
	if err != nil {
		return s.explain(err)
	}
	return s.transact(ctx, s.writer, readWrite, s.lockBulk, ready)
}

var errUnused = fault.LocalState.Errorf("a Hub's database was %w", ports.ErrNotFound)

func (tx *transaction) schemaVersion() (int64, error) {
	if err := tx.exec(`CREATE TABLE IF NOT EXISTS migrations (version BIGINT NOT NULL PRIMARY KEY)`); err != nil {
		return 0, err
	}
	version, err := tx.number(`SELECT COALESCE(MAX(version), 0) FROM migrations`)
	if err == nil && version > int64(len(migrations)) {
		err = tooNew(tx.name, version)
	}
	return version, err
}

// checkSchema fails for an unused database. That also rolls back the table that schemaVersion created.
func (tx *transaction) checkSchema() error {
	version, err := tx.schemaVersion()
	if err == nil && version == 0 {
		return errUnused
	}
	return err
}

func (tx *transaction) applyMigrations() error {
	version, err := tx.schemaVersion()
	if err != nil {
		return err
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
