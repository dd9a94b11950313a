package broker_test

import (
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/nats/broker"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
)

// newPair joins two Hubs, whose databases can fail separately.
func newPair(t *testing.T) (well, other *natsHub) {
	t.Parallel()
	peers := []string{rig.FreeAddr(t), rig.FreeAddr(t)}
	well = newClusterHub(t, broker.Cluster{Addr: peers[0], Peers: peers, Secret: secret})
	peer := well.Peer("other")
	peer.Store = &hubtest.Store{Store: well.Store.Store}
	rig.OK(t, peer.Restart())
	other = serve(t, peer, broker.Cluster{Addr: peers[1], Peers: peers, Secret: secret})
	probe := well.enroll("probe")
	other.obey(probe, pong)
	if got := well.ping(probe)(); got.Verdict != fleet.Done {
		t.Fatalf("the Hubs did not join: %+v", got)
	}
	return well, other
}

func (h *natsHub) loseDatabase() {
	h.setOutage(true)
	h.failing.Store(true)
	rig.Eventually(h.t, "the Hub to stand by", h.broker.StandsBy)
}

func TestARevocationReachesAHubThatHasYetToMissItsDatabase(t *testing.T) {
	well, other := newPair(t)
	revoked, pruned, bystander := other.obey(well.enroll("a"), pong), other.connect(well.enroll("b")), other.obey(well.enroll("c"), pong)
	other.setOutage(true)
	rig.Must(well.Revoke(t.Context(), admin, "a"))
	rig.Eventually(t, "the revoked agent's cut", revoked.IsClosed)
	rig.Eventually(t, "the bystander to show", func() bool { return rig.Must(well.Show(t.Context(), "c")).Connected })
	well.skip(time.Hour)
	rig.Must(collect(well.Prune(t.Context(), admin, fleet.PruneRequest{Unseen: span.Span(time.Minute)})))
	if rig.Eventually(t, "the pruned agent's cut", pruned.IsClosed); !alive(bystander) {
		t.Error("the bystander was cut")
	}
}

func TestAHubThatHearsFromARevokedAgentDropsTheMessageAndSaysSoAgain(t *testing.T) {
	well, other := newPair(t)
	beating, reporting, answering := well.enroll("a"), well.enroll("b"), well.enroll("c")
	heard := make(chan message.Command, 1)
	beats, reports, answers := other.obey(beating, pong), other.obey(reporting, pong), other.obey(answering, record(heard))
	other.setOutage(true) // it does not know, and so asks nobody
	outcome := well.ping(answering)
	command := <-heard
	for _, as := range []credential{beating, reporting, answering} {
		well.RevokeAgent(as.id) // with no announcement
		if got := well.agent(as.id); !got.Connected || got.Status != lineage.StatusRevoked {
			t.Errorf("while it is still connected: %+v", got.Agent)
		}
	}
	rig.Check(answers.Publish(answering.Result(command.ID), pong(command)))
	if got := outcome(); got.Verdict != fleet.NoAnswer || got.Output != nil {
		t.Errorf("its result counted: %+v", got)
	}
	rig.Eventually(t, "all three to be cut", func() bool {
		_ = beats.Publish(beating.Heartbeat(), []byte(`{"version":"revoked"}`)) // these fail from the cut on
		_ = reports.Publish(reporting.Report("k"), []byte("1"))
		return beats.IsClosed() && reports.IsClosed() && answers.IsClosed()
	})
	rig.Eventually(t, "the list to say so", func() bool { return !well.agent(beating.id).Connected })
	if version, stored := well.agent(beating.id).Version, well.agent(reporting.id).Reports; version != "" || len(stored) > 0 {
		t.Errorf("stored the version %q and the reports %v", version, stored)
	}
}

func TestTheDatabaseKeepsNothingNewOfARevokedAgent(t *testing.T) {
	h := newHub(t)
	a := h.enroll("a")
	h.RevokeAgent(a.id)
	rig.Check(h.Store.Sight(t.Context(), []ports.LastHeartbeat{{Agent: a.id, At: h.Now(), Heartbeat: message.Heartbeat{Version: "1"}}}))
	rig.Check(h.Store.PutReport(t.Context(), a.id, ports.Report{Kind: "k", At: h.Now(), Body: []byte("1")}))
	if got := h.agent(a.id); got.Version != "" || len(got.Reports) > 0 {
		t.Errorf("%+v", got)
	}
}

func TestAHubWithoutItsDatabaseLearnsFromAnotherWhatHasEnded(t *testing.T) {
	well, other := newPair(t)
	a, b := well.enroll("a"), well.enroll("b")
	revoked, recovered, bystander := other.connect(a), other.connect(b), other.connect(well.enroll("c"))
	removed, changed, kept := other.viewer("rem"), other.viewer("cha"), other.viewer("kep")
	other.viewer("off").Close()
	other.loseDatabase()

	well.RevokeAgent(a.id)
	well.request(enrollment.Peer{}, rig.Must(well.Enrollment.CreateRecoveryToken(t.Context(), admin, b.id, enrollment.TokenRequest{})).Token, "", "b")
	rig.Must(well.Users.RemoveUser(t.Context(), admin, "off"))
	rig.Must(well.Users.RemoveUser(t.Context(), admin, "rem"))
	rig.Must(well.Users.SetPassword(t.Context(), admin, "cha", password+"!"))
	for _, conn := range []*nats.Conn{revoked, recovered, removed, changed} {
		rig.Eventually(t, "the cut", conn.IsClosed)
	}
	for _, name := range []string{"off", "cha"} {
		if _, err := other.dial(clientTLS(), nats.UserInfo(name, password)); !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("%s logs in with the old password: %v", name, err)
		}
	}
	if !alive(bystander) || !alive(kept) {
		t.Error("a bystander was cut")
	}
}

func TestAHubWithoutItsDatabaseLeavesMessagesToTheOthers(t *testing.T) {
	well, other := newPair(t)
	a := well.enroll("a")
	conn := other.connect(a)
	other.loseDatabase()
	replies := rig.Must(conn.SubscribeSync(a.Inbox() + ".beat"))
	for range 30 {
		rig.Check(conn.PublishRequest(a.Heartbeat(), replies.Subject, []byte("{}")))
		if !ask[message.ReportAck](conn, a.Report("k"), []byte("1")).Stored {
			t.Fatal("not stored")
		}
	}
	rig.Eventually(t, "one reply to each heartbeat", func() bool { return pending(conn, replies) == 30 })

	well.loseDatabase()
	rig.Eventually(t, "an answer while every Hub stands by", func() bool {
		_, err := conn.Request(a.Heartbeat(), []byte("{}"), time.Second)
		return err == nil
	})
	other.setOutage(false)
	other.failing.Store(false)
	rig.Eventually(t, "the Hub to take its share again", func() bool { return !other.broker.StandsBy() })
	if !ask[message.ReportAck](conn, a.Report("k"), []byte("2")).Stored {
		t.Error("not stored")
	}
}

func TestOnlyHubsUseTheMeshsSubjects(t *testing.T) {
	h := newClusterHub(t, broker.Cluster{Addr: "127.0.0.1:0", Secret: secret})
	viewer := h.viewer("vera")
	for _, conn := range []*nats.Conn{h.connect(h.enroll("a")), viewer} {
		checkCannot(t, conn, []string{"hubs.check", "hubs.ended"}, []string{"hubs.check", "hubs.ended", "hubs.>", "*.*"})
	}
	if rig.Must(viewer.QueueSubscribeSync("scout.*.heartbeat", "standby")); !refused(viewer, "scout.*.heartbeat") {
		t.Error("a viewer can take heartbeats from the Hubs that stand by")
	}
}
