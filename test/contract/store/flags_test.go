package store

import (
	"testing"

	"cyphers.example/scout/app/records"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
)

func (s store) decide(id identity.AgentID, edit func(*lineage.AgentRecord)) {
	s.t.Helper()
	ok(s.t, records.Decide(s.t.Context(), s, id, pki.Serial{}, func(r *lineage.AgentRecord) error { edit(r); return nil }))
}

func flagsAreRaisedOnceCountedAndCleared(t *testing.T, d *database) {
	s := d.open()
	every := []lineage.Flag{lineage.CloneSuspected, lineage.Flooding, lineage.TooManyCertificates}
	for id, flags := range map[identity.AgentID][]lineage.Flag{"a": append(every, every...), "b": {lineage.Flooding}, "c": nil} {
		s.enroll(id)
		for _, flag := range flags {
			s.decide(id, func(r *lineage.AgentRecord) { r.Raise(flag, alice, "why", epoch) })
		}
	}
	same(t, "the flags", s.family("a", pki.Serial{}).Agent.Flags(), every)
	same(t, "the events", len(s.events(audit.Filter{Agent: "a", Action: "agent.flag"})), 3)
	counts := rig.Must(s.Census(t.Context(), epoch, epoch))
	same(t, "by flag", counts.ByFlag, map[lineage.Flag]int{lineage.Flooding: 2, lineage.TooManyCertificates: 1})
	same(t, "clones, and all", []int{counts.Flagged, counts.ByCA[ourCA]}, []int{1, 3})

	s.decide("a", func(r *lineage.AgentRecord) { r.Unflag(alice, epoch) })
	same(t, "the flags", s.family("a", pki.Serial{}).Agent.Flags(), nil)
}
