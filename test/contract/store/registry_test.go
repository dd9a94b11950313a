package store

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

type ids = []identity.AgentID

func (s store) members(filter ports.AgentFilter) (found ids) {
	for _, member := range all(s.Members(s.t.Context(), filter)) {
		found = append(found, member.ID)
	}
	return found
}

func (s store) sight(id identity.AgentID, at time.Time) ports.LastHeartbeat {
	s.t.Helper()
	sighting := ports.LastHeartbeat{Agent: id, At: at, Heartbeat: message.Heartbeat{Process: "p", Version: `"1" \ <2>`, PolicyVersion: at.UnixMilli()}}
	ok(s.t, s.Sight(s.t.Context(), []ports.LastHeartbeat{sighting}))
	return sighting
}

func (s store) report(id identity.AgentID, kind identity.ReportKind, body string) error {
	return s.PutReport(s.t.Context(), id, ports.Report{Kind: kind, At: epoch, Body: []byte(body)})
}

func membersAreFilteredAndPagedInByteOrder(t *testing.T, db *database) {
	s := db.open()
	s.enroll("a", func(c *lineage.Change) { c.Agent.Name, c.Agent.SeenAt = "web", hours(9) })
	s.enroll("B", func(c *lineage.Change) { c.Agent.Segment, c.Agent.Current.CA = "core", newCA })
	s.enroll("_c", func(c *lineage.Change) { c.Agent.Labels["zone"] = "7" })
	s.sight("_c", hours(9))
	for _, c := range []struct {
		filter ports.AgentFilter
		want   ids
	}{
		{ports.AgentFilter{}, ids{"B", "_c", "a"}},
		{ports.AgentFilter{ID: "B"}, ids{"B"}},
		{ports.AgentFilter{Name: "web"}, ids{"a"}},
		{ports.AgentFilter{Name: "WEB"}, nil},
		{ports.AgentFilter{Segment: "edge"}, ids{"_c", "a"}},
		{ports.AgentFilter{Segment: "edge", Labels: identity.Labels{"zone": "7"}}, ids{"_c"}},
		{ports.AgentFilter{CA: newCA}, ids{"B"}},
		{ports.AgentFilter{UnseenSince: hours(9)}, ids{"B"}},
	} {
		same(t, fmt.Sprintf("%+v", c.filter), s.members(c.filter), c.want)
	}

	var sightings []ports.LastHeartbeat
	for i := range 1100 {
		sightings = append(sightings, ports.LastHeartbeat{Agent: identity.AgentID(fmt.Sprintf("n%04d", i)), At: hours(9)})
	}
	for batch := range slices.Chunk(sightings, 50) { // all at once, the last could time out in the queue
		together(t, len(batch), nil, func(i int) error { return s.Commit(t.Context(), enrollment(batch[i].Agent)) })
	}
	ok(t, s.Sight(t.Context(), sightings))
	var listed []ports.LastHeartbeat
	for _, member := range all(s.Members(t.Context(), ports.AgentFilter{}))[3:] {
		listed = append(listed, member.Sighting)
	}
	same(t, "the sightings over several pages", listed, sightings)
}

func theCensusCountsEachSort(t *testing.T, db *database) {
	s := db.open()
	lasting := func(end int) func(*lineage.Change) {
		return func(c *lineage.Change) { c.Agent.Current.NotAfter = hours(end) }
	}
	s.enroll("well")
	s.enroll("overdue", lasting(11))
	s.enroll("expired", lasting(9))
	s.enroll("flagged", func(c *lineage.Change) { c.Agent.CloneSuspected, c.Agent.Current.CA = true, newCA })
	s.enroll("revoked", lasting(9), func(c *lineage.Change) { c.Agent.CloneSuspected, c.Agent.RevokedAt = true, epoch })
	s.sight("well", hours(10))
	same(t, "the census", rig.Must(s.Census(t.Context(), hours(10), hours(9))), ports.AgentCounts{
		ByStatus: map[lineage.Status]int{lineage.StatusActive: 3, lineage.StatusExpired: 1, lineage.StatusRevoked: 1},
		ByCA:     map[pki.Fingerprint]int{ourCA: 3, newCA: 1},
		Overdue:  2, Silent: 3, Flagged: 1,
	})
}

func pruningLeavesOnlyWhatBlocksAdoption(t *testing.T, db *database) {
	s, expired := db.open(), certificate(lineage.Retired)
	expired.NotAfter = hours(2)
	gone := s.enroll("gone", func(c *lineage.Change) { c.Added = append(c.Added, expired) })
	s.enroll("back")
	s.enroll("unasked")
	s.sight("gone", hours(1))
	s.sight("back", hours(6))
	ok(t, s.report("gone", "disk", "1"))
	recovery, before, event := s.token(1, "gone"), s.changes(), alice.Did("agent.prune", hours(7), "pruned")

	same(t, "the pruned", rig.Must(s.Prune(t.Context(), ids{"back", "gone", "unknown"}, hours(5), event)), ids{"gone"})
	same(t, "pruned again", rig.Must(s.Prune(t.Context(), ids{"gone"}, hours(5), event)), nil)
	ok(t, s.report("gone", "late", "1"))
	same(t, "what is left", s.family("gone", gone.Current.Serial), lineage.AgentRecord{Agent: lineage.Agent{ID: "gone", Revision: 2, RevokedAt: hours(7), Pruned: true}})
	same(t, "members", s.members(ports.AgentFilter{}), ids{"back", "unasked"})
	same(t, "the census", rig.Must(s.Census(t.Context(), epoch, epoch)).ByStatus, map[lineage.Status]int{lineage.StatusActive: 2})
	same(t, "the CRL", rig.Must(s.Revoked(t.Context(), ourCA, epoch)), []pki.Revocation{{Serial: gone.Current.Serial, At: hours(7)}})
	same(t, "ended", len(rig.Must(s.Ended(t.Context(), []pki.Serial{gone.Current.Serial}))), 1)
	same(t, "certificates", rig.Must(s.Certificates(t.Context(), "gone", 9)), nil)
	same(t, "reports", rig.Must(s.Reports(t.Context(), "gone")), nil)
	same(t, "its recovery token is revoked", rig.Must(s.Token(t.Context(), recovery.Digest)).Revoked, true)
	same(t, "events", s.events(audit.Filter{Action: "agent.prune"}), []audit.Event{event.About("gone")})
	same(t, "the counter", s.changes(), before+1)
	is(t, s.Commit(t.Context(), lineage.Change{Agent: gone}), ports.ErrConflict)
}

func theLatestSightingWinsUnlessItsClockWasWrong(t *testing.T, db *database) {
	s := db.open()
	s.enroll("a")
	stored := func() ports.LastHeartbeat { return all(s.Members(t.Context(), ports.AgentFilter{ID: "a"}))[0].Sighting }
	same(t, "before any", stored(), ports.LastHeartbeat{})
	latest := s.sight("a", hours(1))
	s.sight("a", hours(1).Add(-time.Second))
	same(t, "after another Hub's late one", stored(), latest)
	s.sight("a", hours(1000))
	latest = s.sight("a", hours(2))
	same(t, "after one from the future", stored(), latest)

	latest.At = hours(4)
	ok(t, s.Sight(t.Context(), []ports.LastHeartbeat{latest, {Agent: "a", At: hours(3)}, {Agent: "b", At: hours(3)}}))
	same(t, "of two in a batch", stored(), latest)
	s.enroll("b")
	same(t, "one from before it was known", s.members(ports.AgentFilter{UnseenSince: hours(1)}), ids{"b"})
}

func reportsAreKeptByKindUpToTheLimit(t *testing.T, db *database) {
	hubs := []store{db.open(), db.open()}
	s := hubs[0]
	ok(t, s.report("a", "early", "1"))
	s.enroll("a")
	for _, kind := range []identity.ReportKind{"b", "a", "Z", "b"} {
		ok(t, s.report("a", kind, `{"nul": "\u0000",  "n": 1.0}`))
	}
	ok(t, s.report("a", "a", "2"))
	asSent := []byte(`{"nul": "\u0000",  "n": 1.0}`)
	same(t, "reports", rig.Must(s.Reports(t.Context(), "a")), []ports.Report{
		{Kind: "Z", At: epoch, Body: asSent}, {Kind: "a", At: epoch, Body: []byte("2")}, {Kind: "b", At: epoch, Body: asSent},
	})
	together(t, 2*ports.MaxReportKinds, nil, func(i int) error {
		if err := hubs[i%2].report("a", identity.ReportKind(fmt.Sprint(i)), "1"); fault.CodeOf(err) != fault.TooLarge {
			return err
		}
		return nil
	})
	same(t, "kinds", len(rig.Must(s.Reports(t.Context(), "a"))), ports.MaxReportKinds)
	same(t, "one more", fault.CodeOf(s.report("a", "more", "1")), fault.TooLarge)
	ok(t, s.report("a", "a", "3"))
}

func anyTextIsStoredAsText(t *testing.T, db *database) {
	s := db.open()
	for i, c := range [][2]string{
		{`'; DROP TABLE agents; -- $1 ? % _ \ " TEXT`, `'; DROP TABLE agents; -- $1 ? % _ \ " TEXT`},
		{"007", "007"}, {"büro 🖨\n", "büro 🖨\n"}, {"a\x00b", "a\uFFFDb"}, {"a\xffc", "a\uFFFDc"},
	} {
		given, kept, id := c[0], c[1], identity.AgentID(fmt.Sprint(i))
		s.enroll(id, func(c *lineage.Change) { c.Agent.Name, c.Events[0].Detail = given, given })
		ok(t, s.Sight(t.Context(), []ports.LastHeartbeat{{Agent: id, At: epoch, Heartbeat: message.Heartbeat{Version: given}}}))
		found := all(s.Members(t.Context(), ports.AgentFilter{Name: given}))
		same(t, "found by name", len(found), 1)
		same(t, "the name and the detail", []string{found[0].Name, s.events(audit.Filter{Agent: id})[0].Detail}, []string{kept, kept})
		same(t, "the heartbeat is whole", slices.Contains([]string{given, kept}, found[0].Sighting.Heartbeat.Version), true)
		same(t, "as an id", s.family(identity.AgentID(given), pki.Serial{}).Agent.Revision, 0)
		same(t, "in a list", rig.Must(s.Prune(t.Context(), ids{identity.AgentID(given)}, hours(1), audit.Event{At: epoch})), nil)
	}
}
