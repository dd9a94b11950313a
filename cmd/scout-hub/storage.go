package main

import (
	"cmp"
	"errors"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cyphers.example/scout/adapters/hubdir"
	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// storageFlags name the data directory and database, for commands that open them directly.
type storageFlags struct{ dataDir, database *string }

func addStorageFlags(flags *pflag.FlagSet) storageFlags {
	return storageFlags{dataDirFlag(flags), databaseFlag(flags)}
}

func databaseFlag(flags *pflag.FlagSet) *string {
	database := flags.String("database", "", "postgres:// `URL` of a shared database (default: the one chosen at setup, or SQLite in --data-dir)")
	cli.Conceal(flags, "database")
	return database
}

// storage is a data directory and its database.
type storage struct {
	dir *hubdir.Dir
	// database is empty for the SQLite file in the directory.
	database string
	// hosts, if any, replace the deployment's for this `serve`.
	hosts []string

	// These are set once it is open.
	keys         *keystore.Stores
	ring         *hubdir.Ring
	store        *sqlstore.Store
	unlock, undo func()
}

// find locates the storage without changing it.
func (f storageFlags) find() (*storage, error) {
	dir, err := hubdir.Open(*f.dataDir)
	if err != nil {
		return nil, err
	}
	overlay, err := dir.Overlay()
	if err != nil {
		return nil, err
	}
	database := cmp.Or(strings.TrimSpace(*f.database), strings.Join(overlay["database"], ""))
	return &storage{dir: dir, database: database, keys: keystore.For(dir.Path())}, nil
}

func (s *storage) location() string { return cmp.Or(s.database, s.dir.Database()) }

// prepare makes the directory if need be, and refuses a shared one.
func (s *storage) prepare() (err error) {
	s.undo, err = s.dir.Prepare()
	return err
}

// lock prepares the directory, and keeps it for this process until close.
func (s *storage) lock() (err error) {
	if err = s.prepare(); err == nil {
		s.unlock, err = s.dir.Lock()
	}
	return err
}

// open creates the database if need be, and migrates its schema.
func (s *storage) open(cmd *cobra.Command) (err error) {
	if s.store, err = sqlstore.Open(cmd.Context(), s.location()); err != nil {
		return err
	}
	// The path is saved, and later commands may run in another working directory.
	if s.database != "" && !strings.Contains(s.database, "://") {
		if s.database, err = filepath.Abs(s.database); err != nil {
			return err
		}
	}
	s.ring, err = s.dir.Ring()
	return err
}

// inspect opens the database of a deployment that exists, and creates nothing.
func (s *storage) inspect(cmd *cobra.Command) (pins policy.Pins, err error) {
	if s.store, err = sqlstore.OpenAsIs(cmd.Context(), s.location()); err == nil {
		pins, err = ca.ReadPins(cmd.Context(), s.store)
	}
	if errors.Is(err, ports.ErrNotFound) {
		err = setup.NoDeployment(s.dir)
	}
	return pins, err
}

func (s *storage) setup() setup.Site {
	return setup.Site{Home: s.dir, Ring: s.ring, Keys: s.keys, Store: s.store, Database: s.database, Now: systemNow}
}

func (s *storage) closeStore() {
	if s.store != nil {
		_ = s.store.Close() // every write was durable when it returned
		s.store = nil
	}
}

func (s *storage) close() {
	if s.closeStore(); s.unlock != nil {
		s.unlock()
	}
}

// finish is close, and after a refusal also undoes what prepare did to the directory.
func (s *storage) finish(refused bool) {
	if s.close(); refused && s.undo != nil {
		s.undo()
	}
}

// run calls work with the storage that the flags name, and closes it afterwards.
func (f storageFlags) run(work func(*storage) error) error {
	s, err := f.find()
	if err == nil {
		err = work(s)
		s.finish(err != nil)
	}
	return err
}

// offlineStorage returns this host's storage if no Hub serves it and no login was given, or else nil.
// It releases the lock at once, since a Hub may start while the database is being read.
func (a *admin) offlineStorage(cmd *cobra.Command, database string) *storage {
	s, err := storageFlags{a.dataDir, &database}.find()
	if err != nil || a.url != "" || a.user != "" {
		return nil
	}
	if saved, err := a.chooseProfile(cmd); saved != nil && database == "" || err != nil {
		return nil
	}
	unlock, err := s.dir.Lock()
	if err != nil {
		return nil
	}
	unlock()
	return s
}
