package broker_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/nats/wire"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

func TestAHeartbeatIsAnsweredWithWhatTheScoutMissed(t *testing.T) {
	h := newHub(t)
	a := h.enroll("a")
	conn := h.connect(a)
	want := message.HeartbeatReply{Interval: settings.Defaults().HeartbeatInterval}
	if got := beat(conn, a, message.Heartbeat{PolicyVersion: h.PolicyVersion()}); got != want {
		t.Errorf("up to date: %+v", got)
	}
	if got := beat(conn, a, message.Heartbeat{PolicyVersion: time.Now().Add(time.Second).UnixMilli()}); got != want {
		t.Errorf("with what another Hub has just signed: %+v", got)
	}
	want.Policy = h.Policy().Policy
	if got := beat(conn, a, message.Heartbeat{PolicyVersion: time.Now().Add(time.Hour).UnixMilli()}); got != want {
		t.Errorf("far ahead: %+v", got)
	}
	if got := beat(conn, a, message.Heartbeat{PolicyVersion: 1}); got != want {
		t.Errorf("behind: %+v", got)
	}
	pushes := rig.Must(conn.SubscribeSync(wire.PolicyUpdates))
	rig.Check(conn.FlushTimeout(rig.Timeout))
	if h.PushPolicy(want.Policy); string(rig.Must(pushes.NextMsg(rig.Timeout)).Data) != string(want.Policy) {
		t.Error("another policy was pushed")
	}
}

func TestAHeartbeatIsStoredWithinBounds(t *testing.T) {
	h := newHub(t)
	a := h.enroll("a")
	warning := message.Warning{Code: "code\x00", Message: strings.Repeat("é", 500)}
	beat(h.connect(a), a, message.Heartbeat{Version: "1.2", KeyStore: "tpm", Warnings: slices.Repeat([]message.Warning{warning}, 40)})
	rig.Eventually(t, "the sighting", func() bool { return h.agent(a.id).Version == "1.2" })
	got := h.agent(a.id)
	if len(got.Warnings) != 16 || got.Warnings[0].Message != strings.Repeat("é", 400) {
		t.Errorf("kept %d warnings of %d bytes", len(got.Warnings), len(got.Warnings[0].Message))
	}
	if got.KeyStore != "tpm" || got.Evidence != fleet.Reported {
		t.Errorf("the key store is %s, %s", got.KeyStore, got.Evidence)
	}
}

func (h *natsHub) flagged(as credential) bool {
	return slices.Contains(h.agent(as.id).Flags, lineage.CloneSuspected)
}

// speak sends a heartbeat for each letter, which names its process.
func speak(conn *nats.Conn, as credential, processes string) {
	for _, process := range processes {
		beat(conn, as, message.Heartbeat{Process: message.ProcessID(process)})
	}
}

// awaitJudgement returns once the heartbeats so far are judged, by having a later clone flagged.
func (h *natsHub) awaitJudgement() {
	later := h.enroll("later")
	speak(h.connect(later), later, "ABABA")
	rig.Eventually(h.t, "a clone's flag", func() bool { return h.flagged(later) })
}

func TestAlternatingProcessesAreACloneAndRestartsAreNot(t *testing.T) {
	h := newHub(t)
	for processes, clone := range map[string]bool{
		"AABBCCDD":     false,
		"ABABB":        false, // one late message
		"ABAABB":       false, // two in a row
		"ABABCBCDCDDD": false, // one at each restart
		"ABABA":        true,
		"ABACA":        true, // a copy that keeps restarting
	} {
		a := h.enroll(processes)
		speak(h.connect(a), a, processes)
		if h.awaitJudgement(); h.flagged(a) != clone {
			t.Errorf("%s: flagged is %t", processes, !clone)
		}
	}
}

func TestUnflagSticksOnceTheCloneIsGone(t *testing.T) {
	h := newHub(t)
	a := h.enroll("a")
	conn := h.connect(a)
	speak(conn, a, "ABABABAB")
	if h.awaitJudgement(); !h.flagged(a) {
		t.Fatal("not flagged")
	}
	rig.Must(h.Unflag(t.Context(), admin, "a"))
	speak(conn, a, "AAAA")
	if h.awaitJudgement(); h.flagged(a) {
		t.Fatal("flagged again")
	}
	speak(conn, a, "BABA")
	rig.Eventually(t, "the flag to return with the clone", func() bool { return h.flagged(a) })
}

func TestAReportIsStoredOrRefusedWithTheReason(t *testing.T) {
	h := newHub(t)
	a := h.enroll("a")
	conn := h.connect(a)
	text := func(size int) string { return `"` + strings.Repeat("x", size-2) + `"` }
	for _, c := range []struct{ kind, body, refusal string }{
		{"disk", `{"free":1}`, ""},
		{"disk", text(message.MaxSize), ""},
		{"disk", text(message.MaxSize + 1), "the limit is"},
		{"disk", `{"free":`, "not JSON"},
		{"disk", "\"\xff\"", "not JSON"},
		{"disk", "", "not JSON"},
		{"disk", "[1e999," + strings.Repeat("[", 100) + strings.Repeat("]", 101), "nested"},
		{"dïsk", "1", "not a report kind"},
	} {
		ack := ask[message.ReportAck](conn, a.Report(identity.ReportKind(c.kind)), []byte(c.body))
		reports := h.agent(a.id).Reports
		if ack.Stored != (c.refusal == "") || !strings.Contains(ack.Error, c.refusal) || len(reports) != 1 || (string(reports[0].Body) == c.body) != ack.Stored {
			t.Errorf("%s %.20q: %+v", c.kind, c.body, ack)
		}
	}
	for kinds := 2; kinds <= ports.MaxReportKinds+1; kinds++ {
		if ack := ask[message.ReportAck](conn, a.Report(identity.ReportKind(fmt.Sprint(kinds))), []byte("1")); ack.Stored != (kinds <= ports.MaxReportKinds) {
			t.Errorf("kind %d: %+v", kinds, ack)
		}
	}
}

func TestAReportThatCouldNotBeStoredIsNotAnswered(t *testing.T) {
	h := newHub(t)
	a := h.enroll("a")
	conn := h.connect(a)
	first := true
	h.Store.BeforeReport.Store(new(func(identity.AgentID) { h.setOutage(first); first = false }))
	acks := rig.Must(conn.SubscribeSync(a.Inbox() + ".first"))
	rig.Check(conn.PublishRequest(a.Report("lost"), acks.Subject, []byte("1")))
	if !ask[message.ReportAck](conn, a.Report("kept"), []byte("2")).Stored || pending(conn, acks) > 0 {
		t.Error("only the second should be answered")
	}
}

func TestOneScoutsStuckReportsHoldUpNoOther(t *testing.T) {
	h := newHub(t)
	a, b := h.enroll("a"), h.enroll("b")
	stuck, other := h.connect(a), h.connect(b)
	h.Store.BeforeReport.Store(new(func(agent identity.AgentID) {
		if agent == a.id {
			<-t.Context().Done()
		}
	}))
	for range 300 {
		rig.Check(stuck.Publish(a.Report("k"), []byte("1")))
	}
	rig.Check(stuck.FlushTimeout(rig.Timeout))
	if !ask[message.ReportAck](other, b.Report("k"), []byte("1")).Stored {
		t.Error("not stored")
	}
}
