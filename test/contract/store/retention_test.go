package store

import (
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/app/upkeep"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

func (s store) setRetentionClock(to time.Time) {
	ok(s.t, s.AdvanceRetentionClock(s.t.Context(), rig.Must(s.RetentionClock(s.t.Context(), to)), to))
}

func ofGeneration(generation pki.Generation, state lineage.State) lineage.Certificate {
	cert := certificate(state)
	cert.Serial = pki.NewSerial(generation)
	return cert
}

// holding gives an agent only these certificates, of which the first is current.
func holding(certs ...lineage.Certificate) func(*lineage.Change) {
	return func(c *lineage.Change) { c.Added, c.Agent.Current, c.Agent.Floor = certs, certs[0].Summary, 0 }
}

func (s store) stored(certs ...lineage.Certificate) (found []bool) {
	for _, cert := range certs {
		found = append(found, failure(s.Standing(s.t.Context(), cert.Serial)) == nil)
	}
	return found
}

func theRetentionClockStartsFromTheDataAndMovesOnce(t *testing.T, db *database) {
	s, ctx := db.open(), t.Context()
	s.enroll("a")
	same(t, "its start", rig.Must(s.RetentionClock(ctx, hours(9600))), epoch)
	same(t, "of racing Hubs", together(t, 4, ports.ErrConflict, func(int) error { return db.open().AdvanceRetentionClock(ctx, epoch, hours(1)) }), 1)
	same(t, "for a clock that is ahead", rig.Must(s.RetentionTime(ctx, hours(9600))), hours(1).Add(ports.RetentionLead))
	same(t, "for one that is behind", rig.Must(s.RetentionTime(ctx, epoch)), epoch)
}

func aClockFarAheadDropsNoRevocation(t *testing.T, db *database) {
	s, ctx := db.open(), t.Context()
	revoked, pruned, hub := s.enroll("revoked"), s.enroll("pruned"), s.hubCertificate()
	s.decide(revoked.ID, func(r *lineage.AgentRecord) { r.Revoke(alice, epoch) })
	ok(t, s.RevokeHubCertificate(ctx, hub, alice.Did("cert.revoke", epoch, "revoked")))
	s.setRetentionClock(hours(1))

	rig.Must(s.Prune(ctx, ids{pruned.ID}, hours(9000), alice.Did("agent.prune", hours(9600), "pruned")))
	ok(t, upkeep.DeleteExpiredCertificates(ctx, s, hours(9600)))
	same(t, "the CRL's length", len(rig.Must(s.Revoked(ctx, ourCA, hours(9600)))), 3)

	s.setRetentionClock(hours(9601))
	same(t, "its length once that time has come", len(rig.Must(s.Revoked(ctx, ourCA, hours(9601)))), 0)
	ok(t, upkeep.DeleteExpiredCertificates(ctx, s, hours(9601)))
	for _, serial := range []pki.Serial{revoked.Current.Serial, pruned.Current.Serial, hub} {
		is(t, failure(s.Standing(ctx, serial)), ports.ErrNotFound)
	}
	same(t, "the record", s.events(audit.Filter{Action: "cert.expire"})[0].Count, 3)
}

func onlyWhatTheFloorCoversIsDeleted(t *testing.T, db *database) {
	s, ctx := db.open(), t.Context()
	unexpired, justRetired := ofGeneration(3, lineage.Retired), ofGeneration(4, lineage.Retired)
	unexpired.NotAfter, justRetired.EndedAt = hours(300), hours(200).Add(-time.Second)
	certs := []lineage.Certificate{
		ofGeneration(5, lineage.Active), ofGeneration(6, lineage.Candidate), ofGeneration(6, lineage.Retired), unexpired, justRetired,
		ofGeneration(2, lineage.Retired), ofGeneration(5, lineage.Retired),
	}
	before := s.enroll("a", holding(certs...))
	s.setRetentionClock(hours(200))

	stale := ports.CertificateDeletion{Agent: before, Serials: []pki.Serial{certs[5].Serial}}
	stale.Agent.Revision--
	ok(t, s.DeleteCertificates(ctx, []ports.CertificateDeletion{stale}, alice.Did("cert.expire", epoch, "")))
	same(t, "after a stale decision", s.stored(certs[5]), []bool{true})

	ok(t, upkeep.DeleteExpiredCertificates(ctx, s, hours(200)))
	same(t, "what is kept", s.stored(certs...), []bool{true, true, true, true, true, false, false})
	same(t, "the floor", s.family("a", pki.Serial{}).Agent.Floor, 5)
	is(t, s.Commit(ctx, lineage.Change{Agent: before}), ports.ErrConflict) // it would lower the floor again
	same(t, "unexpired", []int{rig.Must(s.CountUnexpired(ctx, "a", hours(200), 9)), rig.Must(s.CountUnexpired(ctx, "a", epoch, 3))}, []int{1, 3})
}

func deletedEventsAreCountedInOneRow(t *testing.T, db *database) {
	s, ctx := db.open(), t.Context()
	ok(t, s.Record(ctx, append(slices.Repeat([]audit.Event{alice.Did("old", epoch, "")}, 2100), alice.Did("new", hours(2), ""))...))
	record := alice.Did("audit.expire", hours(3), "deleted")
	ok(t, s.DeleteEvents(ctx, hours(1), record))
	ok(t, s.DeleteEvents(ctx, hours(3), record))
	record.Count = 2101
	same(t, "the log", s.events(audit.Filter{}), []audit.Event{record})
	ok(t, s.DeleteEvents(ctx, hours(4), alice.Did("audit.expire", hours(5), "deleted")))
	same(t, "the log, whose newest record stays to keep its id", s.events(audit.Filter{}), []audit.Event{record})
}

// Each way to revoke rewrites only some thousand rows, and must cover the rest all the same.
func aRevocationCoversMoreRowsThanItRewrites(t *testing.T, db *database) {
	s, ctx := db.open(), t.Context()
	recovered := ofGeneration(9000, lineage.Candidate)
	for name, revoke := range map[identity.AgentID]func(lineage.Agent){
		"revoked": func(a lineage.Agent) { s.decide(a.ID, func(r *lineage.AgentRecord) { r.Revoke(alice, hours(2)) }) },
		"pruned": func(a lineage.Agent) {
			rig.Must(s.Prune(ctx, ids{a.ID}, hours(1), alice.Did("agent.prune", hours(2), "")))
		},
		"recovered": func(a lineage.Agent) {
			a.Current = recovered.Summary
			ok(t, s.Commit(ctx, lineage.Change{Agent: a, RevokeAt: hours(2), Added: []lineage.Certificate{recovered}}))
		},
	} {
		certs := []lineage.Certificate{ofGeneration(2101, lineage.Active)}
		serials := []pki.Serial{certs[0].Serial}
		for generation := range pki.Generation(2100) {
			certs = append(certs, ofGeneration(generation+1, lineage.Retired))
			serials = append(serials, certs[generation+1].Serial)
		}
		listed := len(rig.Must(s.Revoked(ctx, ourCA, epoch)))
		agent := s.enroll(name, holding(certs...))
		revoke(agent)

		same(t, string(name)+": new in the CRL", len(rig.Must(s.Revoked(ctx, ourCA, epoch)))-listed, len(certs))
		ended := slices.DeleteFunc(rig.Must(s.Ended(ctx, serials)), func(c lineage.Certificate) bool { return c.State != lineage.Revoked })
		same(t, string(name)+": ended as revoked", len(ended), len(certs))
		for _, serial := range []pki.Serial{serials[0], serials[1], serials[2100]} {
			same(t, string(name)+": for OCSP", rig.Must(s.Standing(ctx, serial)).RevokedAt, hours(2))
			for _, cert := range s.family(agent.ID, serial).Certificates {
				same(t, string(name)+": for admission", cert.State == lineage.Revoked, cert.Serial == serial)
			}
		}
	}
	recovered.State, recovered.EndedAt = lineage.Retired, hours(3)
	ok(t, s.Commit(ctx, lineage.Change{Agent: s.family("recovered", pki.Serial{}).Agent, Moved: []lineage.Certificate{recovered}}))
	same(t, "one retired after the recovery is revoked", !rig.Must(s.Standing(ctx, recovered.Serial)).RevokedAt.IsZero(), false)
	same(t, "the CRL's length", len(rig.Must(s.Revoked(ctx, ourCA, epoch))), 3*2101)
}

func TestARestoreTakesTheRetentionClockFromTheBackup(t *testing.T) {
	t.Parallel()
	for name, kind := range sorts(t) {
		t.Run(name, func(t *testing.T) {
			old, restored := kind(t).open().fill(), kind(t).open()
			old.setRetentionClock(hours(5))
			ok(t, old.Record(t.Context(), alice.Did("backup", hours(9600), "by a Hub whose clock is ahead")))
			ok(t, restored.Import(t.Context(), strings.NewReader(old.export())))
			same(t, "the clock", rig.Must(restored.RetentionClock(t.Context(), hours(9600))), hours(5))
		})
	}
}
