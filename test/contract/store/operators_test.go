package store

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

func (s store) newest() audit.ID { return rig.Must(s.NewestEvent(s.t.Context())) }

func (s store) after(id audit.ID, filter audit.Filter) []audit.Event {
	return all(s.EventsBetween(s.t.Context(), filter, id, s.newest()))
}

func eventsComeByIDWhateverTheirTimes(t *testing.T, db *database) {
	s, named := db.open(), audit.Origin{Actor: "sso:1", ActorName: "Ada"}
	var events []audit.Event
	for i := range 1200 {
		events = append(events, []audit.Origin{alice, named}[i/30%2].Did(audit.Action(fmt.Sprint("kind", i%2)), hours(-i), "%d", i))
	}
	ok(t, s.Record(t.Context(), events...))
	for i := range events {
		events[i].ID = audit.ID(i + 1)
	}
	same(t, "all", s.after(0, audit.Filter{}), events)
	same(t, "a range", all(s.EventsBetween(t.Context(), audit.Filter{}, 100, 700)), events[100:700])
	same(t, "the newest of a range", all(s.EventsBetween(t.Context(), audit.Filter{Limit: 600}, 0, 700)), events[100:700])
	same(t, "filtered", s.after(0, audit.Filter{Action: "kind1", Since: hours(-3), Limit: 5}), []audit.Event{events[1], events[3]})
}

func aGrownCountGetsANewIDOnce(t *testing.T, db *database) {
	s, ctx, refusal := db.open(), t.Context(), alice.Did("refuse", epoch, "spent")
	ok(t, s.Tally(ctx, refusal))
	ok(t, s.RetellEvents(ctx))
	first := s.after(0, audit.Filter{})
	ok(t, s.Tally(ctx, refusal, refusal))
	same(t, "the event under its first id", s.after(0, audit.Filter{}), first)
	for range 2 {
		ok(t, db.open().RetellEvents(ctx))
		retold := s.after(first[0].ID, audit.Filter{})
		same(t, "the count and the first id", []int64{int64(len(retold)), retold[0].Count, int64(retold[0].FirstID)}, []int64{1, 3, int64(first[0].ID)})
	}
	before := s.newest()
	ok(t, s.RetellEvents(ctx))
	same(t, "the newest id, and the rows", []int{int(s.newest()), len(s.events(audit.Filter{}))}, []int{int(before), 1})
}

func noIDIsGivenOutTwice(t *testing.T, db *database) {
	ctx, source := t.Context(), (&database{t, "sqlite", t.TempDir() + "/source.db"}).open().fill()
	export, s := source.export(), db.open()
	rises := func(what string, s store, above audit.ID) audit.ID {
		t.Helper()
		ok(t, s.Record(ctx, alice.Did("next", epoch, "")))
		if s.newest() <= above {
			t.Fatalf("after %s, the id %d follows %d", what, s.newest(), above)
		}
		return s.newest()
	}
	lost := rises("a backup", source, 0)
	earlier := (&database{t, "sqlite", t.TempDir() + "/earlier.db"}).open()
	ok(t, earlier.Import(ctx, strings.NewReader(export)))
	lost = rises("a restore", earlier, lost)
	ok(t, s.Import(ctx, strings.NewReader(export)))
	last := rises("a second restore of the same backup", s, lost)
	for range 2 {
		ok(t, s.DeleteEvents(ctx, hours(99999), alice.Did("audit.expire", epoch, "")))
	}
	rises("all was deleted", s, last)
}

func sessionsAreBoundedAndAnIDTokenIsSpentOnce(t *testing.T, db *database) {
	s, ctx := db.open(), t.Context()
	rig.Must(s.RetentionClock(ctx, epoch))
	add := func(name account.Name, digest int, spend string, now time.Time) (account.Session, error) {
		session := account.Session{
			Digest: account.SessionDigest(fmt.Sprint(digest)), Name: name, FullName: "Ada", Role: account.Admin, Login: "l", CreatedAt: now, ExpiresAt: now.Add(time.Hour),
		}
		return session, s.AddSession(ctx, session, ports.UsedIDToken{Digest: spend, KeepUntil: session.ExpiresAt}, alice.Did("session.start", now, ""))
	}
	has := func(digest account.SessionDigest) bool { return failure(s.Session(ctx, digest)) == nil }
	same(t, "the logins with one token", together(t, 8, ports.ErrConflict, func(i int) error { return failure(add("sso:1", -i-1, "token", epoch)) }), 1)

	kept := rig.Must(add("bob", 1000, "", epoch))
	for i := range ports.MaxSessions + 1 {
		rig.Must(add("alice", i, "", epoch))
	}
	same(t, "the oldest two", []bool{has("0"), has("1")}, []bool{false, true})
	rig.Must(add("carol", 1001, "", hours(9000))) // by a clock that is far ahead
	is(t, failure(add("sso:1", 1002, "token", epoch)), ports.ErrConflict)
	ok(t, s.EndSessionsOf(ctx, "alice"))
	same(t, "another's", rig.Must(s.Session(ctx, "1000")), kept)

	ok(t, s.AdvanceRetentionClock(ctx, epoch, hours(2)))
	rig.Must(add("carol", 1003, "", hours(2)))
	same(t, "an ended and an expired one", []bool{has("1"), has("1000")}, []bool{false, false})
	rig.Must(add("sso:1", 1004, "token", hours(2)))
}

func documentsChangeAsOne(t *testing.T, db *database) {
	s, ctx := db.open(), t.Context()
	put := func(a, b int64, body string) error {
		return s.PutDocuments(ctx, map[ports.DocumentName]ports.Document{"a": {Version: a, Body: []byte(body)}, "b": {Version: b, Body: []byte(body)}}, alice.Did("put", epoch, ""))
	}
	same(t, "the winners", together(t, 8, ports.ErrConflict, func(int) error { return put(0, 0, "first") }), 1)
	is(t, put(1, 0, "stale"), ports.ErrConflict)
	is(t, put(0, 1, "stale"), ports.ErrConflict)
	for _, name := range []ports.DocumentName{"a", "b"} {
		same(t, "the document", rig.Must(s.Document(ctx, name)), ports.Document{Version: 1, Body: []byte("first")})
	}
	same(t, "changes and events", []int{int(s.changes()), len(s.events(audit.Filter{}))}, []int{1, 1})
}
