// Package sqlstore keeps the Hub's state in SQLite or PostgreSQL, from one set of queries.
//
// In either database one transaction writes at a time, so what it has read stays true and
// nothing can deadlock. Writes that arrive together share a transaction and its sync.
package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"os"
	"strings"
	"sync"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

const (
	// patience is how long any one read or write may take.
	patience = 20 * time.Second
	// bulkPatience is the same for a migration, an export or an import.
	bulkPatience = time.Hour
)

// Store implements the Hub's storage ports. It is safe for concurrent use.
type Store struct {
	database
	// Scans have connections of their own, so that a long list delays no enrollment.
	lookups, scans *pool

	writes    chan *write
	closing   chan struct{}
	stopped   chan struct{}
	closeOnce sync.Once
}

var _ interface {
	ports.AgentRecords
	ports.Tokens
	ports.Documents
	ports.Audit
	ports.Registry
	ports.HostMessages
	ports.Revocations
	ports.Nodes
} = (*Store)(nil)

// database is all that differs between SQLite and PostgreSQL.
type database struct {
	db *sql.DB
	// name stands for it in messages, and holds no secret.
	name string
	// embedded means that there is no network to wait for, and no connection to lose.
	embedded bool
	// beginWrite returns once this is the only writer. beginBulk does too, and lets the writer pause.
	beginWrite, beginBulk, beginSnapshot string
	// reword turns the SQL in this package, which is SQLite's, into the database's own.
	reword *strings.Replacer
}

// Open opens a SQLite file, which it creates if need be, or a postgres:// URL, and brings
// the schema up to date.
func Open(ctx context.Context, location string) (*Store, error) {
	return open(ctx, location, (*session).applyMigrations)
}

// OpenAsIs is Open for a command that only looks, or takes a backup. It creates nothing and
// leaves the schema as an older Hub needs it. It wraps ports.ErrNotFound if no Hub has used the database.
func OpenAsIs(ctx context.Context, location string) (*Store, error) {
	if _, err := os.Stat(location); errors.Is(err, fs.ErrNotExist) && !strings.Contains(location, "://") {
		return nil, errUnused
	}
	return open(ctx, location, (*session).checkSchema)
}

func open(ctx context.Context, location string, ready func(*session) error) (*Store, error) {
	db, err := openDatabase(location)
	if err != nil {
		return nil, err
	}
	db.db.SetMaxIdleConns(0) // sessions keep the connections, and one that they let go is bad
	s := &Store{database: db, writes: make(chan *write, maxBatch), closing: make(chan struct{}), stopped: make(chan struct{})}
	writer := s.newSession()
	if err := writer.migrate(ctx, ready); err != nil {
		writer.disconnect()
		_ = db.db.Close()
		return nil, err
	}
	s.lookups, s.scans = s.newPool(4), s.newPool(2)
	go s.commitWrites(writer)
	return s, nil
}

func openDatabase(location string) (database, error) {
	scheme, rest, isURL := strings.Cut(strings.TrimSpace(location), "://")
	switch scheme = strings.ToLower(scheme); {
	case isURL && (scheme == "postgres" || scheme == "postgresql"):
		return openPostgres(rest)
	case isURL || scheme == "" || strings.Contains(scheme, "password=") || strings.HasPrefix(scheme, "postgres:") || strings.HasPrefix(scheme, "postgresql:"):
		// It is not echoed, since it may hold a password.
		return database{}, fault.Usage.Errorf("the database is neither a file's path nor a postgres:// URL").Hint("%s", urlHint)
	}
	return openSQLite(location)
}

// Close waits for the reads and the commit that are under way. Later calls fail.
func (s *Store) Close() error {
	s.closeOnce.Do(func() {
		close(s.closing)
		s.lookups.drain()
		s.scans.drain()
		<-s.stopped
	})
	return s.db.Close()
}
