//go:build compat

package compat

import (
	"cmp"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig/postgres"
	"cyphers.example/scout/test/rig/programs"
)

// eachDatabase gives a test the means to make empty databases. The empty URL is SQLite.
func eachDatabase(t *testing.T, test func(t *testing.T, newDatabase func() string)) {
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, func() string { return "" })
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		server := postgres.Start(t)
		test(t, func() string { return server.NewDatabase(t) })
	})
}

func location(hub *programs.Hub, database string) string {
	return cmp.Or(database, filepath.Join(hub.Dir, "hub.db"))
}

func TestAHubsDirectoryAndDatabaseOpenWhole(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		eachDatabase(t, func(t *testing.T, newDatabase func() string) {
			database := newDatabase()
			d := release.populate(t, database)
			hub := d.hub
			before := content(hub)
			hub.Stop().OK()
			tables, keys := readTables(t, location(hub, database)), files(t, filepath.Join(hub.Dir, "keys"))

			hub.Bin = today(t).bin
			hub.Serve()
			afterRestart.wantWhole(t, "today's commands", before, content(hub))
			tables.wantIn(t, readTables(t, location(hub, database)))
			leniency{}.wantWhole(t, "keys", keys, files(t, filepath.Join(hub.Dir, "keys")))

			operator := *hub
			operator.Bin = release.bin
			afterRestart.wantWhole(t, "the release's commands", before, content(&operator))

			release.newScout(t).Enroll(d.unspent).OK()
			recovered := release.newScout(t)
			recovered.Enroll(d.recovery).OK()
			if name := hub.Agent(recovered.Status().AgentID).Name; name != "lost" {
				t.Errorf("the recovery token gave the agent %q", name)
			}
			wantRevoked(t, release.newScout(t).Enroll(d.void))
			d.wantWorking(hub)
		})
	})
}

func TestABackupRestoresWhole(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		eachDatabase(t, func(t *testing.T, newDatabase func() string) {
			source, target := newDatabase(), newDatabase()
			d := release.populate(t, source)
			before, tables := content(d.hub), readTables(t, location(d.hub, source))
			backup := backUp(t, d.hub)
			d.hub.Stop().OK()

			hub := today(t).newHub(t, d.hub.Env...)
			hub.EnrollAddr, hub.NATSAddr, hub.PKIAddr = d.hub.EnrollAddr, d.hub.NATSAddr, d.hub.PKIAddr
			hub.Do("restore", backup, "--database="+target).OK()
			hub.Serve()

			// A restore voids every token, and numbers the rows afresh.
			for _, token := range before["token list"].([]document) {
				token.(map[string]document)["revoked"] = true
			}
			afterRestart.wantWhole(t, "restored", before, content(hub))
			tables.wantIn(t, readTables(t, location(hub, target)), "revoked", "seq")
			leniency{}.wantWhole(t, "keys", files(t, filepath.Join(d.hub.Dir, "keys")), files(t, filepath.Join(hub.Dir, "keys")))
			wantRevoked(t, release.newScout(t).Enroll(d.unspent))
			d.wantWorking(hub)
		})
	})
}

func wantRevoked(t *testing.T, result programs.Result) {
	t.Helper()
	if result.Exit == 0 || !strings.Contains(result.Stderr, "revoked") {
		t.Errorf("want a refusal for a revocation, got exit %d: %s", result.Exit, result.Stderr)
	}
}
