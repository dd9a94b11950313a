package store

import (
	"crypto/x509"
	"fmt"
	"slices"
	"testing"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

func ofRacingEditsOneWinsEachVersion(t *testing.T, db *database) {
	hubs := []store{db.open(), db.open(), db.open()}
	s := hubs[0]
	same(t, "one never written", rig.Must(s.Document(t.Context(), "users")), ports.Document{})
	is(t, s.PutDocument(t.Context(), "users", ports.Document{Version: 1}), ports.ErrConflict)
	for version := range int64(3) {
		won := together(t, 12, ports.ErrConflict, func(i int) error {
			return hubs[i%3].PutDocument(t.Context(), "users", ports.Document{Version: version, Body: fmt.Append(nil, i)}, alice.Did("edit", epoch, "%d", i))
		})
		events := s.events(audit.Filter{})
		same(t, "winners, events and changes", []int64{int64(won), int64(len(events)), s.changes()}, []int64{1, version + 1, version + 1})
		same(t, "the winner's", rig.Must(s.Document(t.Context(), "users")), ports.Document{Version: version + 1, Body: []byte(events[version].Detail)})
	}
	same(t, "another document", rig.Must(s.Document(t.Context(), "settings")), ports.Document{})
}

func eventsAreFilteredPagedAndForgotten(t *testing.T, db *database) {
	s := db.open()
	var events []audit.Event
	for i := range 2400 { // a hundred share each time, so pages end among them
		events = append(events, alice.Did("bulk", hours(i/100), "%d", i))
	}
	early := audit.Origin{Actor: audit.Hub}.Did("agent.flag", hours(-1), "by a clock that stepped back").About("a")
	ok(t, s.Record(t.Context(), events...))
	ok(t, s.Record(t.Context(), early))
	ok(t, s.Record(t.Context()))
	for _, c := range []struct {
		filter audit.Filter
		want   []audit.Event
	}{
		{audit.Filter{}, slices.Concat([]audit.Event{early}, events)},
		{audit.Filter{Agent: "a"}, []audit.Event{early}},
		{audit.Filter{Actor: audit.Hub}, []audit.Event{early}},
		{audit.Filter{Action: "agent.flag", Limit: 5}, []audit.Event{early}},
		{audit.Filter{Since: hours(1), Until: hours(8)}, events[100:800]},
		{audit.Filter{Limit: 650}, events[1750:]},
		{audit.Filter{Since: hours(1), Until: hours(2), Limit: 3}, events[197:200]},
	} {
		if got := s.events(c.filter); !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %d events, want %d, or others", c.filter, len(got), len(c.want))
		}
	}
	ok(t, s.ForgetEvents(t.Context(), hours(23)))
	same(t, "what is left", s.events(audit.Filter{}), events[2300:])
}

func repeatedRefusalsShareARow(t *testing.T, db *database) {
	s := db.open()
	refusal := func(after time.Duration, detail string, count int64) audit.Event {
		event := alice.Did("refuse", epoch.Add(after), "%s", detail)
		event.Count = count
		return event
	}
	ok(t, s.Tally(t.Context(), refusal(0, "spent", 2), refusal(2*time.Minute, "spent", 1<<33), refusal(3*time.Minute, "expired", 1)))
	ok(t, db.open().Tally(t.Context(), refusal(time.Minute, "spent", 1), refusal(time.Hour, "spent", 1)))
	same(t, "the rows", s.events(audit.Filter{}), []audit.Event{
		refusal(2*time.Minute, "spent", 1<<33+3), refusal(3*time.Minute, "expired", 1), refusal(time.Hour, "spent", 1),
	})
}

func (s store) hubCertificate() pki.Serial {
	s.t.Helper()
	serial := pki.NewSerial(0)
	for range 2 {
		ok(s.t, s.AddHubCertificate(s.t.Context(), &x509.Certificate{SerialNumber: serial.Int(), NotAfter: hours(100)}, ourCA))
	}
	return serial
}

func hubCertificatesAreRevokedOnce(t *testing.T, db *database) {
	s := db.open()
	serial, spared := s.hubCertificate(), s.hubCertificate()
	is(t, failure(s.Standing(t.Context(), pki.NewSerial(0))), ports.ErrNotFound)
	is(t, s.RevokeHubCertificate(t.Context(), s.enroll("a").Current.Serial, alice.Did("cert.revoke", epoch, "")), ports.ErrNotFound)
	for n := range 2 {
		ok(t, s.RevokeHubCertificate(t.Context(), serial, alice.Did("cert.revoke", hours(1+n), "")))
	}
	same(t, "changes and events", []int{int(s.changes()), len(s.events(audit.Filter{Action: "cert.revoke"}))}, []int{2, 2})
	same(t, "its standing", rig.Must(s.Standing(t.Context(), serial)), ports.RevocationStatus{CA: ourCA, RevokedAt: hours(1), IsHub: true})
	same(t, "another's", rig.Must(s.Standing(t.Context(), spared)), ports.RevocationStatus{CA: ourCA, IsHub: true})
	same(t, "the CRL", rig.Must(s.Revoked(t.Context(), ourCA, hours(100))), []pki.Revocation{{Serial: serial, At: hours(1)}})
	same(t, "once it has expired", rig.Must(s.Revoked(t.Context(), ourCA, hours(101))), nil)
	same(t, "another CA's", rig.Must(s.Revoked(t.Context(), newCA, epoch)), nil)
}

func aNodeIsListedAsItAnnouncedItself(t *testing.T, db *database) {
	s := db.open()
	first := ports.Node{ID: "1", Name: "hub1", SeenAt: hours(1), Keys: []pki.Fingerprint{ourCA, newCA}, Serials: []pki.Serial{pki.NewSerial(0)}}
	first.Warnings = []message.Warning{{Code: "key_missing"}}
	second := ports.Node{ID: "2", Name: "hub2", SeenAt: epoch}
	for _, node := range []ports.Node{second, {ID: "1", SeenAt: epoch}, first} {
		ok(t, s.Announce(t.Context(), node))
	}
	same(t, "the nodes", rig.Must(s.Nodes(t.Context())), []ports.Node{first, second})
	ok(t, s.Leave(t.Context(), "1"))
	ok(t, s.Leave(t.Context(), "1"))
	same(t, "after one left", rig.Must(s.Nodes(t.Context())), []ports.Node{second})
}
