package store

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/postgres"
)

func hubsThatStartAtOnceMigrateOnce(t *testing.T, db *database) {
	seeded := together(t, 6, ports.ErrConflict, func(int) error {
		s, err := sqlstore.Open(t.Context(), db.location)
		if err != nil {
			return err
		}
		defer s.Close()
		return s.PutDocument(t.Context(), "settings", ports.Document{Body: []byte("{}")})
	})
	same(t, "Hubs that seeded", seeded, 1)
	same(t, "changes", db.open().changes(), 1)
}

func aSchemaFromANewerReleaseIsRefused(t *testing.T, db *database) {
	running := db.open()
	ok(t, db.exec(`ALTER TABLE agents ADD COLUMN newer TEXT; INSERT INTO migrations (version) SELECT MAX(version) + 1 FROM migrations`))
	refused(t, failure(sqlstore.Open(t.Context(), db.location)), fault.LocalState, "newer release")
	refused(t, failure(sqlstore.OpenAsIs(t.Context(), db.location)), fault.LocalState, "newer release")
	// A Hub that is still to be upgraded carries on.
	same(t, "an agent", running.enroll("a"), running.family("a", pki.Serial{}).Agent)
}

func lookingAtAnUnusedDatabaseCreatesNothing(t *testing.T, db *database) {
	for range 2 {
		is(t, failure(sqlstore.OpenAsIs(t.Context(), db.location)), ports.ErrNotFound)
		if db.exec(`SELECT * FROM migrations`) == nil {
			t.Fatal("it made a table")
		}
	}
	db.open().enroll("a")
	s := store{rig.Must(sqlstore.OpenAsIs(t.Context(), db.location)), t}
	defer s.Close()
	same(t, "members", s.members(ports.AgentFilter{}), ids{"a"})
}

func aClosedStoreSaysTryAgain(t *testing.T, db *database) {
	s := db.open()
	ok(t, s.Close())
	s.saysTryAgain()
}

// saysTryAgain holds that a failure is never taken for "unknown" or "conflict".
func (s store) saysTryAgain() {
	s.t.Helper()
	ctx := s.t.Context()
	errs := []error{
		failure(s.Family(ctx, "a", pki.Serial{})), failure(s.Token(ctx, "a")), failure(s.Standing(ctx, pki.Serial{})),
		failure(s.Document(ctx, "users")), failure(s.Changes(ctx)), failure(s.Ended(ctx, nil)), failure(s.Nodes(ctx)),
		s.Commit(ctx, enrollment("late")), s.PutDocument(ctx, "users", ports.Document{}),
	}
	for _, err := range s.Members(ctx, ports.AgentFilter{}) {
		errs = append(errs, err)
	}
	same(s.t, "answers", len(errs), 10)
	for _, err := range errs {
		refused(s.t, err, fault.Unreachable, "unavailable")
	}
}

func TestWhatPostgreSQLAcknowledgedOutlivesItsCrash(t *testing.T) {
	t.Parallel()
	server := postgres.Start(t)
	db := &database{t, "pgx", server.NewDatabase(t)}
	// Without the store's own setting, the latest commits would now be only in memory.
	ok(t, db.exec(`ALTER USER CURRENT_USER SET synchronous_commit = off`))
	s, idle := db.open(), db.open()
	var stored ids
	for round, end := range []func(){server.Crash, server.Stop} {
		for i := range 10 { // every connection of the pools is used
			idle.family("a", pki.Serial{})
			idle.members(ports.AgentFilter{})
			stored = append(stored, s.enroll(identity.AgentID(fmt.Sprint(round, i))).ID)
		}
		end()
		s.saysTryAgain()
		server.Resume()
		// One that did not notice the outage fails no call for it.
		same(t, "members", idle.members(ports.AgentFilter{}), stored)
		same(t, "an agent", idle.family(stored[0], pki.Serial{}).Agent.Revision, 1)
		idle.token(1, "")
	}
}

func TestABadDatabaseURLIsRefusedWithoutShowingItsPassword(t *testing.T) {
	t.Parallel()
	server := postgres.Start(t)
	good := rig.Must(url.Parse(server.NewDatabase(t)))
	user, at := good.User.Username(), "@"+good.Host+good.Path
	for location, kind := range map[string]fault.Kind{
		"postgres://" + user + ":hunter2" + at:                  fault.Unreachable,
		"postgres://" + user + ":x@hunter2" + at:                fault.Usage,
		"postgres://" + user + ":x/hunter2" + at:                fault.Usage,
		"postgres://" + user + ":hunter2" + at + "?sslmode=odd": fault.Usage,
		"postgres:/" + user + ":hunter2" + at:                   fault.Usage,
		"mysql://" + user + ":hunter2" + at:                     fault.Usage,
		"host=127.0.0.1 password=hunter2":                       fault.Usage,
	} {
		err := failure(sqlstore.Open(t.Context(), location))
		if fault.KindOf(err) != kind || strings.Contains(err.Error(), "hunter2") || !strings.Contains(fault.HintOf(err), "PASSWORD") && !strings.Contains(fault.HintOf(err), "password") {
			t.Errorf("%s: got %v, of kind %d, with the hint %q", location, err, fault.KindOf(err), fault.HintOf(err))
		}
	}
}
