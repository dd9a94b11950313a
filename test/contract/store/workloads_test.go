package store

import (
	"bytes"
	"database/sql"
	"errors"
	"math"
	"strconv"
	"sync"
	"testing"
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

var shop = workload.Identity{Name: "shop"}

func workloadCertificate(agent identity.AgentID) workload.Issued {
	return workload.Issued{Serial: pki.NewSerial(0), Agent: agent, Name: shop.Name, Content: shop.Digest(), Rules: 10, CA: ourCA, IssuedAt: epoch, NotAfter: hours(72)}
}

func (s store) issue(agent lineage.Agent, edits ...func(*workload.Issued)) pki.Serial {
	s.t.Helper()
	cert := workloadCertificate(agent.ID)
	for _, edit := range edits {
		edit(&cert)
	}
	ok(s.t, s.AddWorkloadCertificate(s.t.Context(), cert, agent.Revision, math.MaxInt))
	return cert.Serial
}

func (s store) revokedWorkloads(now time.Time) map[pki.Serial]bool {
	serials := map[pki.Serial]bool{}
	for _, entry := range rig.Must(s.RevokedWorkloadCertificates(s.t.Context(), ourCA, now)) {
		serials[entry.Serial] = true
	}
	return serials
}

func (s store) held(agent identity.AgentID) workload.Held {
	return rig.Must(s.HeldWorkloadCertificates(s.t.Context(), agent, shop, hours(1)))
}

func workloadCertificatesEndWithTheirAgentAndAreInBackups(t *testing.T, db *database) {
	s, ctx := db.open(), t.Context()
	revoked, pruned, kept := s.enroll("revoked"), s.enroll("pruned"), s.enroll("kept")
	want := map[pki.Serial]bool{s.issue(revoked): true, s.issue(pruned): true}
	s.issue(revoked, func(c *workload.Issued) { c.CA = newCA })
	s.issue(kept)
	s.issue(kept, func(c *workload.Issued) { c.IssuedAt = hours(50) }) // by a clock that was ahead
	s.issue(kept, func(c *workload.Issued) { c.Content = "other" })
	s.issue(kept, func(c *workload.Issued) { c.NotAfter = epoch })
	same(t, "held", s.held(kept.ID), workload.Held{Count: 2, Latest: epoch})
	later := workloadCertificate(kept.ID)
	later.IssuedAt = hours(1)
	is(t, s.AddWorkloadCertificate(ctx, later, kept.Revision, 2), ports.ErrConflict)
	ok(t, s.AddWorkloadCertificate(ctx, later, kept.Revision, 3))

	ok(t, s.Commit(ctx, lineage.Change{Agent: revoked, RevokeAt: hours(1)}))
	rig.Must(s.Prune(ctx, []identity.AgentID{pruned.ID}, hours(1), alice.Did("agent.prune", hours(1), "")))
	same(t, "revoked", s.revokedWorkloads(hours(2)), want)
	same(t, "serials of the revoked", rig.Must(s.WorkloadSerials(ctx, revoked.ID)), nil)
	same(t, "serials of the other", len(rig.Must(s.WorkloadSerials(ctx, kept.ID))), 5)
	for _, agent := range []lineage.Agent{revoked, pruned, {ID: "unknown"}} {
		is(t, s.AddWorkloadCertificate(ctx, workloadCertificate(agent.ID), agent.Revision, math.MaxInt), ports.ErrConflict)
	}
	is(t, s.AddWorkloadCertificate(ctx, workloadCertificate(pruned.ID), pruned.Revision+1, math.MaxInt), ports.ErrConflict)

	var backup bytes.Buffer
	ok(t, s.Export(ctx, &backup))
	restored := (&database{t, "sqlite", t.TempDir() + "/hub.db"}).open()
	ok(t, restored.Import(ctx, &backup))
	same(t, "revoked after a restore", restored.revokedWorkloads(hours(2)), want)
	same(t, "held after a restore", restored.held(kept.ID).Count, 3)
}

func aRevocationFindsOrPreventsEachWorkloadCertificate(t *testing.T, db *database) {
	one, other, ctx := db.open(), db.open(), t.Context()
	for round := range 10 {
		agent := one.enroll(identity.AgentID("host" + strconv.Itoa(round)))
		var issuers sync.WaitGroup
		for range 4 {
			issuers.Go(func() {
				for range 500 {
					if err := one.AddWorkloadCertificate(ctx, workloadCertificate(agent.ID), agent.Revision, math.MaxInt); err != nil {
						if !errors.Is(err, ports.ErrConflict) {
							t.Error(err)
						}
						return
					}
				}
			})
		}
		rig.Eventually(t, "a certificate", func() bool { return other.held(agent.ID).Count > 0 })
		ok(t, other.Commit(ctx, lineage.Change{Agent: agent, RevokeAt: hours(1)}))
		issuers.Wait()
		same(t, "unrevoked certificates", other.held(agent.ID).Count, 0)
	}
}

func workloadCertificatesAreForgottenByTheRetentionClock(t *testing.T, db *database) {
	s, ctx := db.open(), t.Context()
	agent := s.enroll("host")
	clock := rig.Must(s.RetentionClock(ctx, epoch))
	early, late := s.issue(agent), s.issue(agent, func(c *workload.Issued) { c.NotAfter = hours(100) })
	ok(t, s.RevokeWorkloadCertificates(ctx, []pki.Serial{early, late}, hours(1)))

	ok(t, s.DeleteWorkloadCertificates(ctx, hours(9000)))
	same(t, "revoked, by a clock far ahead", s.revokedWorkloads(hours(9000)), map[pki.Serial]bool{early: true, late: true})
	ok(t, s.AdvanceRetentionClock(ctx, clock, hours(73)))
	ok(t, s.DeleteWorkloadCertificates(ctx, hours(9000)))
	same(t, "left", s.revokedWorkloads(epoch), map[pki.Serial]bool{late: true})
	same(t, "the last expiry", rig.Must(s.LastWorkloadExpiry(ctx)), hours(100))
}

func workloadCertificatesAreListedByRuleAndWarningsCounted(t *testing.T, db *database) {
	s, ctx := db.open(), t.Context()
	agent, quoting := s.enroll("host"), s.enroll("quoting")
	old := s.issue(agent)
	s.issue(agent, func(c *workload.Issued) { c.Rules = 11 })
	s.issue(agent, func(c *workload.Issued) { c.Name = "other" })
	same(t, "listed", all(s.WorkloadCertificatesBefore(ctx, []workload.Name{"shop"}, 11)),
		[]ports.HeldCertificate{{Serial: old, Name: "shop", Content: shop.Digest(), Agent: agent}})

	const code = message.WorkloadRenewalOverdue
	ok(t, s.Sight(ctx, []ports.LastHeartbeat{
		{Agent: agent.ID, At: epoch, Heartbeat: message.Heartbeat{Warnings: []message.Warning{{Code: "other"}, {Code: code}}}},
		{Agent: quoting.ID, At: epoch, Heartbeat: message.Heartbeat{Warnings: []message.Warning{{Message: `"code":"` + string(code) + `"`}}}},
	}))
	same(t, "warned", rig.Must(s.CountWarned(ctx, code)), 1)
}

// The test holds the writers' lock and one agent's row, as a Hub does in the middle of a revocation.
func recordingWaitsOnlyForItsOwnAgent(t *testing.T, db *database) {
	s, ctx := db.open(), t.Context()
	free, locked := s.enroll("free"), s.enroll("locked")
	conn := rig.Must(sql.Open(db.driver, db.location))
	defer conn.Close()
	tx := rig.Must(conn.BeginTx(ctx, nil))
	defer func() { _ = tx.Rollback() }()
	rig.Must(tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock(x'73636f7574687562'::bigint); UPDATE agents SET revision = revision + 1 WHERE id = 'locked'`))

	result := make(chan error, 1)
	go func() {
		result <- s.AddWorkloadCertificate(ctx, workloadCertificate(locked.ID), locked.Revision, math.MaxInt)
	}()
	rig.Eventually(t, "the wait for the agent's row", func() (waiting bool) {
		ok(t, conn.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid')`).Scan(&waiting))
		return waiting
	})
	s.issue(free)
	ok(t, tx.Commit())
	is(t, <-result, ports.ErrConflict)
}
