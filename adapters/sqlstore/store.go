// Package sqlstore keeps the Hub's state in SQLite or PostgreSQL, from one set of queries.
//
// In either database only one transaction writes at a time, so what it has read stays true and nothing can
// deadlock. Writes that arrive together share one transaction and one disk sync. The one exception is
// AddWorkloadCertificate on PostgreSQL, which locks only its agent's row.
package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io/fs"
	"os"
	"strings"
	"sync"
	"time"

	"cyphers.example/scout/domain/fault"
)

const (
	// timeout limits each read and write.
	timeout = 20 * time.Second
	// bulkTimeout limits a migration, an export or an import.
	bulkTimeout = time.Hour
)

// Store implements the Hub's storage ports. It is safe for concurrent use.
type Store struct {
	database
	// Each kind of work has its own connections, so that a long listing or a backup delays no enrollment.
	lookups, scans, writer, backups *sql.DB
	// probes is one connection that stays open.
	probes *sql.DB
	// issuers record workloads' certificates on PostgreSQL, beside the one writer.
	issuers *sql.DB
	// prepared maps the text of each lookup and each write to its *sql.Stmt.
	prepared *sync.Map

	writes  chan *write
	stop    *context.CancelFunc // a pointer, since a released Store is comparable
	stopped chan struct{}
}

// database holds all that differs between SQLite and PostgreSQL.
type database struct {
	// bulkConnector is for backups, which a probe must not interrupt.
	connector, bulkConnector driver.Connector
	// name identifies the database in messages. It holds no secret.
	name string
	// hint says what to do when the database is unavailable. Commands that exit print it too.
	hint, stallHint string
	// lockWrite starts a write transaction, and returns once it is the only writer.
	// The others do the same for work that may take minutes.
	lockWrite, lockMigration, lockImport string
	// dialect translates the SQL in this package, which is SQLite's.
	dialect *strings.Replacer
	// files is set for SQLite, and sockets for PostgreSQL.
	files     *files
	sockets   *sockets
	condition *condition
}

// Open opens a SQLite file, which it creates if need be, or a postgres:// URL, and brings
// the schema up to date.
func Open(ctx context.Context, location string) (*Store, error) {
	return open(ctx, location, (*Store).migrate)
}

// OpenAsIs is Open for a command that only reads or takes a backup. It creates nothing and migrates nothing, so an
// older Hub keeps working. It wraps ports.ErrNotFound if no Hub has used the database.
func OpenAsIs(ctx context.Context, location string) (*Store, error) {
	if _, err := os.Stat(location); errors.Is(err, fs.ErrNotExist) && !strings.Contains(location, "://") {
		return nil, errUnused
	}
	return open(ctx, location, (*Store).requireSchema)
}

func open(ctx context.Context, location string, ready func(s *Store, ctx context.Context, version int64) error) (*Store, error) {
	db, err := openDatabase(location)
	if err != nil {
		return nil, err
	}
	db.condition = new(condition)
	s := &Store{
		database: db, lookups: db.pool(4), scans: db.pool(2), writer: db.pool(1), backups: db.pool(0), probes: db.pool(1), issuers: db.pool(4),
		prepared: new(sync.Map), writes: make(chan *write, maxBatch), stopped: make(chan struct{}),
	}
	running, stop := context.WithCancel(context.Background())
	s.stop = &stop
	go s.commitWrites(running)
	if err := s.openSchema(ctx, ready); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// pool opens up to size connections and keeps them. With size 0 it opens one for each use.
func (d *database) pool(size int) *sql.DB {
	connector := d.connector
	if size == 0 {
		connector = d.bulkConnector
	}
	db := sql.OpenDB(connector)
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	return db
}

// prepare prepares a query once, on the pool that runs it. Parsing is a large part of a short query's cost.
func (s *Store) prepare(ctx context.Context, db *sql.DB, query string) (*sql.Stmt, error) {
	prepared, ok := s.prepared.Load(query)
	if !ok {
		fresh, err := db.PrepareContext(ctx, s.dialect.Replace(query))
		if err != nil {
			return nil, s.explain(err)
		}
		prepared, _ = s.prepared.LoadOrStore(query, fresh) // a duplicate is closed with its connection
	}
	return prepared.(*sql.Stmt), nil
}

func openDatabase(location string) (database, error) {
	scheme, rest, isURL := strings.Cut(strings.TrimSpace(location), "://")
	switch scheme = strings.ToLower(scheme); {
	case isURL && (scheme == "postgres" || scheme == "postgresql"):
		return openPostgres(rest)
	case isURL || scheme == "" || strings.Contains(scheme, "password=") || strings.HasPrefix(scheme, "postgres:") || strings.HasPrefix(scheme, "postgresql:"):
		// The location is not echoed, since it may hold a password.
		return database{}, fault.Usage.Errorf("the database is neither a file's path nor a postgres:// URL").Hint("%s", urlHint)
	}
	return openSQLite(location)
}

// Close waits for the commit in progress, and closes the connections. Later reads and writes fail.
func (s *Store) Close() error {
	(*s.stop)()
	<-s.stopped
	defer s.files.close()
	return errors.Join(s.probes.Close(), s.lookups.Close(), s.scans.Close(), s.backups.Close(), s.issuers.Close(), s.writer.Close())
}
