package broker_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/nats/wire"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/test/rig"
)

const password = "correct horse battery"

func (h *natsHub) viewer(name string) *nats.Conn {
	rig.Must(h.Users.AddUser(h.t.Context(), admin, auth.NewUser{Name: name, Password: password}))
	return rig.Must(h.dial(clientTLS(), nats.UserInfo(name, password)))
}

// refused reports whether the server's latest complaint to a client is about a subject.
func refused(conn *nats.Conn, subject string) bool {
	rig.Check(conn.FlushTimeout(rig.Timeout))
	return errors.Is(conn.LastError(), nats.ErrPermissionViolation) && strings.Contains(conn.LastError().Error(), fmt.Sprintf("%q", subject))
}

func checkCannot(t *testing.T, conn *nats.Conn, publish, subscribe []string) {
	t.Helper()
	for _, subject := range publish {
		if rig.Check(conn.Publish(subject, []byte("{}"))); !refused(conn, subject) || !strings.Contains(conn.LastError().Error(), "Publish") {
			t.Errorf("it can publish to %s", subject)
		}
	}
	for _, subject := range subscribe {
		if rig.Must(conn.SubscribeSync(subject)); !refused(conn, subject) || !strings.Contains(conn.LastError().Error(), "Subscription") {
			t.Errorf("it can subscribe to %s", subject)
		}
	}
}

func TestAScoutIsKeptToItsOwnSubjects(t *testing.T) {
	h := newHub(t)
	a, b := h.enroll("a"), h.enroll("b")
	checkCannot(t, h.connect(a),
		[]string{b.Heartbeat(), b.Report("k"), b.Result("c"), b.Command(), b.Inbox() + ".x", a.Command(), a.Inbox() + ".x", wire.PolicyUpdates, "$SYS.REQ.SERVER.PING"},
		[]string{b.Command(), b.Inbox() + ".>", b.Heartbeat(), b.Report("*"), wire.AnyAgent.Command(), a.Heartbeat(), "scout.>", ">", "_INBOX.>"})
}

func TestTheHubRepliesOnlyToTheSendersInbox(t *testing.T) {
	h := newHub(t)
	a, b := h.enroll("a"), h.enroll("b")
	sender, victim := h.connect(a), h.connect(b)
	var traps []*nats.Subscription
	for _, subject := range []string{b.Command(), b.Inbox() + ".x", wire.PolicyUpdates} {
		traps = append(traps, rig.Must(victim.SubscribeSync(subject)))
		rig.Check(victim.FlushTimeout(rig.Timeout))
		rig.Check(sender.PublishRequest(a.Heartbeat(), subject, []byte("{}")))
		rig.Check(sender.PublishRequest(a.Report("k"), subject, []byte("{}")))
	}
	// Each sort is handled in order, so any replies to those have gone out by the end of these.
	beat(sender, a, message.Heartbeat{})
	ask[message.ReportAck](sender, a.Report("k"), []byte("{}"))
	for _, trap := range traps {
		if pending(victim, trap) > 0 {
			t.Errorf("the Hub published to %s", trap.Subject)
		}
	}
}

func TestOddSubjectsDoNotDisturbTheHub(t *testing.T) {
	h := newHub(t)
	a, b := h.enroll("a"), h.enroll("b")
	other := h.connect(b)
	for _, odd := range []string{
		"PUB " + a.Report("a\rb\rc") + " 0\r\n\r\n",
		"PUB " + a.Heartbeat() + " " + a.Inbox() + ".x\ry\rz 2\r\n{}\r\n",
		"PUB " + a.Heartbeat() + " " + a.Inbox() + "." + strings.Repeat("x", 4000) + " 2\r\n{}\r\n",
		"PUB " + a.Report("*") + " " + a.Inbox() + ".> 2\r\n{}\r\n",
	} {
		h.say(clientTLS(a.cert), login+odd)
		beat(other, b, message.Heartbeat{})
		if h.broker.OwnReconnects() > 0 {
			t.Fatalf("%.80q cut the Hub's own connection", odd)
		}
	}
	const body = "[\r1,\r\n2\n]"
	if ask[message.ReportAck](other, b.Report("k"), []byte(body)); string(h.agent(b.id).Reports[0].Body) != body {
		t.Errorf("a payload became %q", h.agent(b.id).Reports[0].Body)
	}
}

func TestAPasswordOnlyFollowsHeartbeatsAndReports(t *testing.T) {
	h := newHub(t)
	a := h.enroll("a")
	scout := h.connect(a)
	node := rig.Must(h.dial(clientTLS(), nats.UserInfo(string(account.Node), account.NodePassword([]byte(secret)))))
	for _, conn := range []*nats.Conn{h.viewer("vera"), node} {
		checkCannot(t, conn,
			[]string{a.Command(), a.Heartbeat(), a.Report("k"), a.Result("c"), a.Inbox() + ".x", wire.PolicyUpdates},
			[]string{a.Command(), a.Result("*"), a.Inbox() + ".>", wire.PolicyUpdates, "scout.*.*", "scout.>", ">"})
		if rig.Must(conn.QueueSubscribeSync(wire.AnyAgent.Report("*"), "hubs")); !refused(conn, wire.AnyAgent.Report("*")) {
			t.Error("it can take reports away from the Hub")
		}
		beats, reports := rig.Must(conn.SubscribeSync(wire.AnyAgent.Heartbeat())), rig.Must(conn.SubscribeSync(wire.AnyAgent.Report("*")))
		rig.Check(conn.FlushTimeout(rig.Timeout))
		beat(scout, a, message.Heartbeat{})
		ask[message.ReportAck](scout, a.Report("k"), []byte("1"))
		rig.Must(beats.NextMsg(rig.Timeout))
		rig.Must(reports.NextMsg(rig.Timeout))
	}
	if _, err := h.dial(clientTLS(), nats.UserInfo("vera", "wrong")); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("a wrong password: %v", err)
	}
}
