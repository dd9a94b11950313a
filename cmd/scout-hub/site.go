package main

import (
	"cmp"
	"errors"
	"path/filepath"
	"strings"
	"time"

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

// siteFlags say where a deployment is kept, for the commands that open it themselves.
type siteFlags struct{ dataDir, database *string }

func addSiteFlags(flags *pflag.FlagSet) siteFlags {
	return siteFlags{dataDirFlag(flags), databaseFlag(flags)}
}

func databaseFlag(flags *pflag.FlagSet) *string {
	database := flags.String("database", "", "postgres:// `URL` of a shared database (default: the one chosen at setup, or SQLite in --data-dir)")
	cli.Conceal(flags, "database")
	return database
}

// site is a data directory and its database.
type site struct {
	dir *hubdir.Dir
	// database is empty for the directory's own.
	database string
	// hosts, if any, replace the deployment's for this `serve`.
	hosts []string

	// These are set once it is open.
	keys   *keystore.Stores
	ring   *hubdir.Ring
	store  *sqlstore.Store
	unlock func()
	// undo reverts what prepare did to the directory. It is called after a refusal, once closed.
	undo func()
}

// find changes nothing.
func (f siteFlags) find() (*site, error) {
	dir, err := hubdir.Open(*f.dataDir)
	if err != nil {
		return nil, err
	}
	overlay, err := dir.Overlay()
	if err != nil {
		return nil, err
	}
	database := cmp.Or(strings.TrimSpace(*f.database), strings.Join(overlay["database"], ""))
	return &site{dir: dir, database: database, keys: keystore.For(dir.Path()), unlock: func() {}, undo: func() {}}, nil
}

func (s *site) location() string { return cmp.Or(s.database, s.dir.Database()) }

// prepare makes the directory if need be, and refuses a shared one.
func (s *site) prepare() error {
	undo, err := s.dir.Prepare()
	if err == nil {
		s.undo = undo
	}
	return err
}

// lock prepares the directory, and keeps it for this process until close.
func (s *site) lock() error {
	if err := s.prepare(); err != nil {
		return err
	}
	unlock, err := s.dir.Lock()
	if err == nil {
		s.unlock = unlock
	}
	return err
}

// open makes what is missing of the database, and brings its schema up to date.
func (s *site) open(cmd *cobra.Command) (err error) {
	if s.store, err = sqlstore.Open(cmd.Context(), s.location()); err != nil {
		return err
	}
	// A path is remembered for commands that run elsewhere.
	if s.database != "" && !strings.Contains(s.database, "://") {
		if s.database, err = filepath.Abs(s.database); err != nil {
			return err
		}
	}
	s.ring, err = s.dir.Ring()
	return err
}

// inspect opens the database of a deployment that exists, and creates nothing.
func (s *site) inspect(cmd *cobra.Command) (pins policy.Pins, err error) {
	if s.store, err = sqlstore.OpenAsIs(cmd.Context(), s.location()); err == nil {
		pins, err = ca.ReadPins(cmd.Context(), s.store)
	}
	if errors.Is(err, ports.ErrNotFound) {
		err = setup.Vacant(s.dir)
	}
	return pins, err
}

func (s *site) setup() setup.Site {
	return setup.Site{Home: s.dir, Ring: s.ring, Keys: s.keys, Store: s.store, Database: s.database, Now: time.Now}
}

func (s *site) closeStore() {
	if s.store != nil {
		_ = s.store.Close() // every write was durable when it returned
		s.store = nil
	}
}

func (s *site) close() {
	s.closeStore()
	s.unlock()
}

// run calls work with the deployment that the flags name, and closes it afterwards.
func (f siteFlags) run(work func(*site) error) error {
	s, err := f.find()
	if err != nil {
		return err
	}
	err = work(s)
	if s.close(); err != nil {
		s.undo()
	}
	return err
}

// idleSite is the deployment on this host if no Hub serves it and no login was given, or nil.
// It lets go of the lock at once, since the database allows a Hub to start beside a reader.
func (a *admin) idleSite(database string) *site {
	site, err := siteFlags{a.dataDir, &database}.find()
	if err != nil || a.url != "" || a.user != "" {
		return nil
	}
	unlock, err := site.dir.Lock()
	if err != nil {
		return nil
	}
	unlock()
	return site
}
