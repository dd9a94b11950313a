package store

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

// fill puts something in every table, with NULLs and empty values between others.
func (s store) fill() store {
	ctx := s.t.Context()
	s.enroll("b", func(c *lineage.Change) {
		c.Added = append(c.Added, certificate(lineage.Retired), certificate(lineage.Candidate))
	})
	s.enroll("pruned")
	s.enroll("a", func(c *lineage.Change) { c.Agent.CloneSuspected, c.Agent.Name = true, "007" })
	rig.Must(s.Prune(ctx, ids{"pruned"}, hours(1), alice.Did("agent.prune", hours(1), "pruned")))
	s.token(1, "a")
	s.token(1<<40, "")
	s.sight("a", hours(2))
	ok(s.t, errors.Join(
		s.report("a", "disk", "{\"free\": 1.0}\n"),
		s.PutDocument(ctx, "users", ports.Document{Body: []byte(`{"a":1}`)}), s.PutDocument(ctx, "empty", ports.Document{}),
		s.RevokeHubCertificate(ctx, s.hubCertificate(), alice.Did("cert.revoke", hours(3), "revoked")),
		s.Tally(ctx, alice.Did("refuse", epoch, "spent")), s.Announce(ctx, ports.Node{ID: "1", SeenAt: epoch})))
	return s
}

// contents is all that the ports show.
type contents struct {
	Members   []ports.RegistryEntry
	Families  []lineage.AgentRecord
	History   []lineage.Certificate
	Tokens    []lineage.TokenRecord
	Documents []ports.Document
	Revoked   []pki.Revocation
	Reports   []ports.Report
	Events    []audit.Event
	Census    ports.AgentCounts
	Nodes     []ports.Node
}

func (s store) contents() contents {
	ctx := s.t.Context()
	return contents{
		Members:  all(s.Members(ctx, ports.AgentFilter{})),
		Families: []lineage.AgentRecord{s.family("b", pki.Serial{}), s.family("pruned", pki.Serial{})},
		History:  rig.Must(s.Certificates(ctx, "b", 9)), Tokens: all(s.Tokens(ctx)),
		Documents: []ports.Document{rig.Must(s.Document(ctx, "users")), rig.Must(s.Document(ctx, "empty"))},
		Revoked:   rig.Must(s.Revoked(ctx, ourCA, epoch)), Reports: rig.Must(s.Reports(ctx, "a")), Events: s.backedUpEvents(),
		Census: rig.Must(s.Census(ctx, hours(99), hours(1))), Nodes: rig.Must(s.Nodes(ctx)),
	}
}

// backedUpEvents have their ids. They leave out the event that an import adds.
func (s store) backedUpEvents() []audit.Event {
	return slices.DeleteFunc(all(s.Events(s.t.Context(), audit.Filter{})), func(e audit.Event) bool { return e.Action == "audit.skip" })
}

// restored is what an import of these contents shows.
func (c contents) restored() contents {
	for i := range c.Tokens {
		c.Tokens[i].Revoked = true
	}
	c.Nodes = nil
	return c
}

func (s store) export() string {
	s.t.Helper()
	var export strings.Builder
	ok(s.t, s.Export(s.t.Context(), &export))
	return export.String()
}

func TestAnExportOfEitherDatabaseLoadsIntoEither(t *testing.T) {
	t.Parallel()
	sorts := sorts(t)
	for from, source := range sorts {
		for to, target := range sorts {
			t.Run(from+" to "+to, func(t *testing.T) {
				t.Parallel()
				old, moved := source(t).open().fill(), target(t).open()
				ok(t, moved.Import(t.Context(), strings.NewReader(old.export())))
				same(t, "the contents", moved.contents(), old.contents().restored())

				// New rows come after the old ones, and a refusal is still counted in its row.
				fresh := moved.token(1, "")
				same(t, "the newest token", all(moved.Tokens(t.Context()))[2], fresh)
				moved.enroll("c")
				ok(t, moved.Tally(t.Context(), alice.Did("refuse", epoch, "spent")))
				same(t, "refusals", moved.events(audit.Filter{Action: "refuse"})[0].Count, 2)
			})
		}
	}
}

func anImportThatFailsLeavesTheDatabaseEmpty(t *testing.T, db *database) {
	source := (&database{t, "sqlite", t.TempDir() + "/source.db"}).open().fill()
	s, export := db.open(), source.export()
	empty := s.contents()

	checksum := errors.New("the checksum is wrong")
	for _, sent := range []string{export, export[:len(export)/2], ""} {
		is(t, s.Import(t.Context(), io.MultiReader(strings.NewReader(sent), iotest.ErrReader(checksum))), checksum)
	}
	beforeEvents, _, _ := strings.Cut(export, `{"table":"events"`)
	edited := func(old, replacement string) string { return strings.Replace(export, old, replacement, 1) }
	for _, c := range []struct{ name, export, text string }{
		{"nothing", "", "cannot read"},
		{"cut in a row", export[:len(export)/2], "cannot read"},
		{"cut between rows", strings.TrimSuffix(export, "null\n"), "cannot read"},
		{"cut between tables", beforeEvents, "cannot read"},
		{"more after the end", export + "{}", "cannot read"},
		{"no schema", edited(`"schema"`, `"other"`), "cannot read"},
		{"a newer schema", edited(`"schema":`, `"schema":9`), "newer release"},
		{"another table", edited(`"table":"events"`, `"table":"nodes"`), "cannot read"},
		{"another column", edited(`"digest"`, `"digest) --"`), "no column"},
		{"a value of another type", edited(`["users",1,`, `["users","one",`), "cannot read"},
		{"a missing value", edited(`["users",1,`, `["users",null,`), "cannot read"},
		{"a short row", edited(`["users",1,`, `["users",1]`+"\n["), "cannot read"},
		{"a row twice", edited(`["users",`, `["empty",`), "cannot read"},
	} {
		t.Log(c.name)
		refused(t, s.Import(t.Context(), strings.NewReader(c.export)), fault.LocalState, c.text)
	}
	same(t, "the contents", s.contents(), empty)
	ok(t, s.Import(t.Context(), strings.NewReader(export)))
}

func anImportNeedsAnEmptyDatabase(t *testing.T, db *database) {
	s := db.open()
	export := s.export()
	s.token(1, "")
	before := s.contents()
	refused(t, s.Import(t.Context(), strings.NewReader(export)), fault.LocalState, "already holds")
	same(t, "the contents", s.contents(), before)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func anExportIsOfOneMomentAndHoldsUpNoWriter(t *testing.T, db *database) {
	s := db.open().fill()
	// The first table is too large to be buffered, so the others are read after the first write.
	ok(t, s.PutDocument(t.Context(), "large", ports.Document{Body: make([]byte, 1<<20)}))
	before := s.export()
	var during bytes.Buffer
	ok(t, s.Export(t.Context(), writerFunc(func(p []byte) (int, error) {
		if during.Len() == 0 {
			s.enroll("late")
		}
		return during.Write(p)
	})))
	same(t, "it is as before the write", during.String() == before, true)
	same(t, "the next has the write", strings.Contains(s.export(), `"late"`), true)

	full := errors.New("the disk is full")
	same(t, "a writer's error is its own", s.Export(t.Context(), writerFunc(func([]byte) (int, error) { return 0, full })) == full, true) //nolint:errorlint // not wrapped
}
