package issuance_test

import (
	"context"
	"crypto/elliptic"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/issuance"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
)

// bus keeps the last notice to each host.
type bus map[identity.AgentID]workload.Versions

func (b bus) Notify(agent identity.AgentID, versions workload.Versions) error {
	b[agent] = versions
	return nil
}

// connect has a Hub count some agents as connected. Its result does the Hub's background work once, and returns the notices.
func connect(t *testing.T, h *hubtest.Hub, ids ...identity.AgentID) (round func() bus) {
	h.Issuance.Connected = func() []identity.AgentID { return ids }
	return func() bus {
		sent := bus{}
		h.Issuance.Bus = sent
		rig.OK(t, h.WorkloadRules.Refresh(t.Context()))
		rig.OK(t, h.Assignments.Refresh(t.Context()))
		rig.OK(t, h.Issuance.RenewCRLs(t.Context()))
		rig.OK(t, h.Issuance.Notify(t.Context()))
		return sent
	}
}

func told(t *testing.T, sent bus, hosts ...host) {
	t.Helper()
	want := bus{}
	for _, h := range hosts {
		want[h.AgentID] = h.manifest().Versions
	}
	if !maps.Equal(sent, want) {
		t.Fatalf("got the notices %+v, want %+v", sent, want)
	}
}

func heartbeat(h *hubtest.Hub, agent identity.AgentID, held workload.Versions, count int) workload.Versions {
	reply, _ := h.Fleet.Heartbeat(agent, rig.Must(json.Marshal(message.Heartbeat{Workloads: held, WorkloadCount: count})))
	return reply.Workloads
}

func enrollMany(t *testing.T, h *hubtest.Hub, n int) (ids []identity.AgentID) {
	for i := range n {
		ids = append(ids, enroll(t, h, fmt.Sprint("web-", i), "web").AgentID)
	}
	return ids
}

// addManyRules has each host make 64 requests: the manifest, and 63 certificates.
func addManyRules(h *hubtest.Hub) {
	for i := range workload.MaxIdentities - 1 {
		rule := logs
		rule.Name = workload.Name(fmt.Sprint("logs-", i))
		h.AddWorkload(rule)
	}
}

func TestOnlyTheHostsThatAChangeTouchesAreTold(t *testing.T) {
	h := start(t)
	web, db, gone := enroll(t, h, "web-01", "web"), enroll(t, h, "db-01", "db"), enroll(t, h, "web-02", "web")
	round := connect(t, h, web.AgentID, db.AgentID)
	h.AddWorkload(shop)
	told(t, round(), web)
	told(t, round())

	other := h.Peer("second")
	rig.OK(t, other.Restart())
	backups := logs
	backups.Hosts = workload.Hosts{Agent: db.AgentID}
	other.AddWorkload(backups)
	told(t, round(), db)
	remove(t, other, "logs", revoke)
	told(t, round(), db)

	gone.get("shop")
	other.RevokeAgent(gone.AgentID)
	told(t, round(), web)
	other.SetAgent(db.AgentID, lineage.Edit{Binding: lineage.Binding{Labels: shop.Hosts.Labels}})
	told(t, round(), db)
	told(t, round())
}

func TestAHeartbeatHealsALostNoticeWithoutTheDatabase(t *testing.T) {
	h := start(t, shop)
	web := enroll(t, h, "web-01", "web")
	round := connect(t, h, web.AgentID)
	held := round()[web.AgentID]
	h.SetAgent(web.AgentID, lineage.Edit{Binding: lineage.Binding{Name: "web-02"}})
	latest := round()[web.AgentID]

	// Another Hub replies, and this one only hears it.
	h.Fleet.DetectClones(web.AgentID, rig.Must(json.Marshal(message.Heartbeat{Workloads: held, WorkloadCount: 1})))
	told(t, round(), web)
	rig.OK(t, h.Store.Close())
	if got := heartbeat(h, web.AgentID, held, 1); got != latest || got.Assignments <= held.Assignments {
		t.Fatalf("got %+v after %+v, want %+v", got, held, latest)
	}
}

func TestNoticesAndRepliesArePaced(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := hubtest.Start(t)
		ids := enrollMany(t, h, 12)
		round := connect(t, h, ids...)
		addManyRules(h)
		sent := round()
		waiting := slices.DeleteFunc(slices.Clone(ids), func(id identity.AgentID) bool { return sent[id].Rules > 0 })
		healed := slices.DeleteFunc(waiting, func(id identity.AgentID) bool { return heartbeat(h, id, workload.Versions{}, 0).Rules == 0 })
		if len(sent) != 4 || len(healed) != 4 {
			t.Fatalf("of hosts that each make 64 requests, %d got a notice at once and %d a reply", len(sent), len(healed))
		}
		for range 30 {
			time.Sleep(250 * time.Millisecond)
			maps.Copy(sent, round())
		}
		if len(sent) != len(ids) {
			t.Fatalf("only %d hosts were told in the end", len(sent))
		}
	})
}

func TestABacklogSlowsNoticesAndRepliesButDoesNotStopThem(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := hubtest.Start(t)
		ids := enrollMany(t, h, 20)
		round := connect(t, h, ids...)
		h.Issuance.Backlog = func() int { return 1 << 20 }
		h.AddWorkload(shop)
		sent := round()
		waiting := slices.DeleteFunc(slices.Clone(ids), func(id identity.AgentID) bool { return sent[id].Rules > 0 })
		healed := slices.DeleteFunc(waiting, func(id identity.AgentID) bool { return heartbeat(h, id, workload.Versions{}, 0).Rules == 0 })
		if len(sent) != 4 || len(healed) != 4 {
			t.Fatalf("%d hosts got a notice at once and %d a reply", len(sent), len(healed))
		}
		for range 60 {
			time.Sleep(250 * time.Millisecond)
			maps.Copy(sent, round())
		}
		if len(sent) != len(ids) {
			t.Fatalf("only %d hosts were told in the end", len(sent))
		}
	})
}

func TestThePaceCountsTheRenewalsThatARetiredCACauses(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := hubtest.Start(t)
		ids := enrollMany(t, h, 6)
		addManyRules(h)
		round := connect(t, h, ids...)
		rig.OK(t, h.PrepareKey(t.Context(), setup.Operator, ca.ForWorkloadCA, ca.NextKey{}))
		h.NoteBackup()
		rig.OK(t, h.SwitchKey(t.Context(), setup.Operator, ca.ForWorkloadCA, true))
		for len(round()) > 0 {
			time.Sleep(time.Minute)
		}
		rig.OK(t, h.RetireKey(t.Context(), setup.Operator, ca.ForWorkloadCA, pki.Fingerprint{}, true))
		if sent := round(); len(sent) != 4 {
			t.Fatalf("of hosts that each make 64 requests, %d got a notice at once", len(sent))
		}
	})
}

func TestTheRepliesToAnotherHubsHostsCountTheirRenewals(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := hubtest.Start(t)
		ids := enrollMany(t, h, 6)
		addManyRules(h)
		connect(t, h)()
		healed := slices.DeleteFunc(ids, func(id identity.AgentID) bool { return heartbeat(h, id, workload.Versions{}, 63).Rules == 0 })
		if len(healed) != 4 {
			t.Fatalf("of hosts that may each make 64 requests, %d got a reply at once", len(healed))
		}
	})
}

func TestAHostThatMakesManyRequestsWaitsNoLongerThanOthers(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := hubtest.Start(t)
		ids := enrollMany(t, h, 9)
		addManyRules(h)
		connect(t, h)()
		h.Issuance.Backlog = func() int { return 1 << 20 }
		healed := func(id identity.AgentID, count int) bool {
			return heartbeat(h, id, workload.Versions{}, count).Rules > 0
		}
		// Seven hosts without identities leave room for just one more like them.
		for _, id := range ids[:7] {
			if !healed(id, 0) {
				t.Fatal("a host within the burst got no reply")
			}
		}
		if !healed(ids[7], 63) {
			t.Error("the host with many identities must wait for more room")
		}
		if healed(ids[8], 0) {
			t.Error("its requests were not counted")
		}
	})
}

func TestOneHostsHeartbeatsCannotUseUpThePace(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := hubtest.Start(t)
		ids := enrollMany(t, h, 2)
		h.AddWorkload(shop)
		connect(t, h)()
		h.Issuance.Backlog = func() int { return 1 << 20 }
		for range 60 {
			time.Sleep(time.Second)
			heartbeat(h, ids[0], workload.Versions{}, workload.MaxIdentities)
		}
		if heartbeat(h, ids[1], workload.Versions{}, 1).Rules == 0 {
			t.Error("a host that keeps claiming many renewals left no room for another")
		}
	})
}

// stalledStore records no certificate until it is released.
type stalledStore struct {
	issuance.Store
	release chan struct{}
}

func (s stalledStore) AddWorkloadCertificate(context.Context, workload.Issued, int64, int) error {
	<-s.release
	return errors.New("stalled")
}

func TestOneHostsManyRequestsAreNoBacklog(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := hubtest.Start(t)
		h.AddWorkload(shop)
		var ids []identity.AgentID
		var last host
		for i := range 10 {
			last = enroll(t, h, fmt.Sprint("web-", i), "web")
			ids = append(ids, last.AgentID)
		}
		requests, csr := 16*runtime.GOMAXPROCS(0), requestFor(newKey(elliptic.P256()))
		store := stalledStore{h.Issuance.Store, make(chan struct{})}
		h.Issuance.Store, h.Issuance.Backlog = store, func() int { return requests }
		var asking sync.WaitGroup
		defer asking.Wait()
		defer close(store.release)
		for range requests {
			asking.Go(func() { _, _ = last.ask("shop", csr) })
		}
		synctest.Wait()
		if sent := connect(t, h, ids...)(); len(sent) != len(ids) {
			t.Fatalf("only %d of %d hosts were told at once", len(sent), len(ids))
		}
	})
}
