package sqlstore

import (
	"errors"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/postgres"
)

// history gives 200 agents 50 certificates each, of which one is active.
const history = `WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 9999)
	INSERT INTO certificates (agent_id, serial, ca, state, public_key, token_digest)
	SELECT 'agent' || (i / 50), 'serial' || i, '', CASE WHEN i % 50 = 0 THEN 'active' ELSE 'retired' END, '', '' FROM n`

func TestAConnectionThatAFailoverMadeReadOnlyIsReplaced(t *testing.T) {
	t.Parallel()
	s := rig.Must(Open(t.Context(), postgres.Start(t).NewDatabase(t)))
	defer s.Close()
	rig.Must(s.writer.ExecContext(t.Context(), "SET default_transaction_read_only = on"))
	if err := s.writeAll(t.Context(), countChange); !errors.Is(err, ports.ErrUnavailable) {
		t.Errorf("a write on the read-only connection got %v", err)
	}
	rig.OK(t, s.writeAll(t.Context(), countChange))
}

func TestAConnectionThatAnErrorClosedIsNotOfferedToTheNextCaller(t *testing.T) {
	t.Parallel()
	s := rig.Must(Open(t.Context(), postgres.Start(t).NewDatabase(t)))
	defer s.Close()
	// A write is answered before its connection goes back to the pool.
	offered := func() int {
		rig.Eventually(t, "the writer to let go of its connection", func() bool { return s.writer.Stats().InUse == 0 })
		return s.writer.Stats().Idle
	}
	rig.OK(t, s.writeAll(t.Context(), countChange))
	if idle := offered(); idle != 1 {
		t.Errorf("after a good write the pool offers %d connections", idle)
	}
	err := s.writeAll(t.Context(), do(`INSERT INTO tokens DEFAULT VALUES`))
	if idle := offered(); err == nil || idle != 0 {
		t.Errorf("after a rejected write (%v) the pool offers %d connections", err, idle)
	}
}

func TestProbesLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	for location, size := range map[string]string{
		filepath.Join(t.TempDir(), "hub.db"): `SELECT page_count FROM pragma_page_count`,
		postgres.Start(t).NewDatabase(t):     `SELECT pg_relation_size('migrations')`,
	} {
		s := rig.Must(Open(t.Context(), location))
		defer s.Close()
		before := rig.Must(lookupOne(t.Context(), s, itself[int64], size))
		for range 300 { // more rows than a page holds
			rig.OK(t, s.Probe(t.Context()))
		}
		if after, changes := rig.Must(lookupOne(t.Context(), s, itself[int64], size)), rig.Must(s.Changes(t.Context())); after != before || changes != 0 {
			t.Errorf("%s went from size %d to %d, and counts %d changes", s.name, before, after, changes)
		}
	}
}

// An agent gains a retired certificate with every rotation, and its record is read at every connection.
func TestReadingAnAgentsRecordSearchesCertificatesByStateAndBySerial(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ location, explain, byState, bySerial string }{
		"SQLite": {
			filepath.Join(t.TempDir(), "hub.db"), "EXPLAIN QUERY PLAN ",
			`SEARCH c .*\(agent_id=\? AND state=\?\)`, `SEARCH c .*\(serial=\?\)`,
		},
		"PostgreSQL": {
			postgres.Start(t).NewDatabase(t), "EXPLAIN ",
			`Index Cond: .*agent_id = .*state = ANY`, `Index Cond: \(serial = `,
		},
	} {
		s := rig.Must(Open(t.Context(), c.location))
		defer s.Close()
		for _, step := range []string{history, "ANALYZE"} {
			rig.Must(s.writer.ExecContext(t.Context(), step))
			lines := rig.Must(scan(t.Context(), s, func(line *string) []any {
				if name == "SQLite" {
					return []any{new(int), new(int), new(int), line}
				}
				return []any{line}
			}, c.explain+selectRecord, "agent1", "serial51"))
			plan := strings.Join(lines, "\n")
			if !regexp.MustCompile(c.byState).MatchString(plan) || !regexp.MustCompile(c.bySerial).MatchString(plan) {
				t.Errorf("%s, after %.20q:\n%s", name, step, plan)
			}
		}
	}
}

func TestAPipelineStoresAllOfItsWritesOrHandsAllBack(t *testing.T) {
	t.Parallel()
	s := rig.Must(Open(t.Context(), postgres.Start(t).NewDatabase(t)))
	defer s.Close()
	writeOf := func(statements ...statement) *write {
		return &write{ctx: t.Context(), statements: statements, done: make(chan error, 1)}
	}
	refused, rejected := do(`DELETE FROM tokens`).orRefuse(ports.ErrConflict), do(`INSERT INTO tokens DEFAULT VALUES`)
	for name, bad := range map[string]*write{
		"refused":                writeOf(refused, countChange),
		"rejected":               writeOf(rejected),
		"refused, then rejected": writeOf(refused, rejected),
	} {
		good := writeOf(countChange)
		again := s.commitPipelined([]*write{good, bad})
		if changes := rig.Must(s.Changes(t.Context())); len(again) != 2 || len(good.done) > 0 || changes != 0 {
			t.Errorf("%s: %d writes came back, %d were answered, and %d stored", name, len(again), len(good.done), changes)
		}
	}
	first, second := writeOf(countChange), writeOf(countChange, countChange)
	if again := s.commitPipelined([]*write{first, second}); len(again) > 0 {
		t.Fatalf("%d good writes came back", len(again))
	}
	rig.OK(t, errors.Join(<-first.done, <-second.done))
	if changes := rig.Must(s.Changes(t.Context())); changes != 3 {
		t.Errorf("%d changes were stored, want 3", changes)
	}
}
