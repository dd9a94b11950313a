package sqlstore

import (
	"context"
	"embed"
	"io/fs"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// A released migration never changes. A new one only adds, since older Hubs keep running
// while a cluster is upgraded, and it leaves older exports fit to import.
//
//go:embed migrations/*.sql
var migrationFiles embed.FS

// migrations are in order: the nth makes version n.
var migrations, _ = fs.Glob(migrationFiles, "migrations/*.sql")

func (s *session) migrate(ctx context.Context, ready func(*session) error) error {
	ctx, cancel := context.WithTimeout(ctx, bulkPatience)
	defer cancel()
	s.ctx = ctx
	// SQLite does not wait for its lock while another process puts a new file in WAL mode.
	for start := time.Now(); isBusy(s.connect()) && time.Since(start) < patience; {
		time.Sleep(10 * time.Millisecond)
	}
	return s.explain(s.transact(s.beginBulk, func() error { return ready(s) }))
}

var errUnused = fault.LocalState.Errorf("a Hub's database was %w", ports.ErrNotFound)

func (s *session) schemaVersion() (int64, error) {
	if err := s.script(`CREATE TABLE IF NOT EXISTS migrations (version BIGINT NOT NULL PRIMARY KEY)`); err != nil {
		return 0, err
	}
	version, err := s.number(`SELECT COALESCE(MAX(version), 0) FROM migrations`)
	if err == nil && version > int64(len(migrations)) {
		err = tooNew(s.name, version)
	}
	return version, err
}

// checkSchema fails for an unused database, which also rolls back the table that was made to ask.
func (s *session) checkSchema() error {
	version, err := s.schemaVersion()
	if err == nil && version == 0 {
		return errUnused
	}
	return err
}

func (s *session) applyMigrations() error {
	version, err := s.schemaVersion()
	if err != nil {
		return err
	}
	for ; version < int64(len(migrations)); version++ {
		script, err := migrationFiles.ReadFile(migrations[version])
		if err != nil {
			return err
		}
		if err := s.script(s.reword.Replace(string(script))); err != nil {
			return err
		}
		if err := s.exec(`INSERT INTO migrations (version) VALUES ($1)`, version+1); err != nil {
			return err
		}
	}
	return nil
}

func tooNew(what string, version int64) error {
	return fault.LocalState.Errorf("%s is from a newer release: its schema is version %d, and this program knows up to %d", what, version, len(migrations)).
		Hint("upgrade scout-hub")
}
