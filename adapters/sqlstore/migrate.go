package sqlstore

import (
	"context"
	"embed"
	"io/fs"
	"time"

	"cyphers.example/scout/domain/fault"
)

// A released migration never changes. A new one only adds, since older Hubs keep running
// while a cluster is upgraded, and it leaves older exports fit to import.
//
//go:embed migrations/*.sql
var migrationFiles embed.FS

// migrations are in order: the nth makes version n.
var migrations, _ = fs.Glob(migrationFiles, "migrations/*.sql")

func (s *session) migrate(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, bulkPatience)
	defer cancel()
	s.ctx = ctx
	// SQLite does not wait for its lock while another process puts a new file in WAL mode.
	for start := time.Now(); isBusy(s.connect()) && time.Since(start) < patience; {
		time.Sleep(10 * time.Millisecond)
	}
	return s.explain(s.transact(s.beginBulk, s.applyMigrations))
}

func (s *session) applyMigrations() error {
	if err := s.script(`CREATE TABLE IF NOT EXISTS migrations (version BIGINT NOT NULL PRIMARY KEY)`); err != nil {
		return err
	}
	version, err := s.number(`SELECT COALESCE(MAX(version), 0) FROM migrations`)
	if err != nil {
		return err
	}
	if version > int64(len(migrations)) {
		return tooNew(s.name, version)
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
