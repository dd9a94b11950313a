package broker_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/nats/broker"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/hubtest"
)

// newStillHub returns a Hub whose clock stands, so that all a client does counts as done at once.
func newStillHub(t *testing.T) *natsHub {
	t.Parallel()
	hub, now := hubtest.New(t), time.Now()
	hub.NodeSecret, hub.Clock = secret, func() time.Time { return now }
	hub.Bootstrap(setup.Choice{Plan: ca.Plan{Hosts: []string{"127.0.0.1"}}}).Fleet.Monotonic = hub.Now
	return serve(t, hub, broker.Cluster{})
}

// flood sends protocol, up to 4 MiB of it, and checks that the Hub ends the connection.
func (h *natsHub) flood(config *tls.Config, login, protocol string) {
	h.t.Helper()
	plain, _ := greet(h.t, h.broker.Addr())
	conn := tls.Client(plain, config)
	rig.Must(io.WriteString(conn, login))
	go func() { _, _ = io.WriteString(conn, strings.Repeat(protocol, 4<<20/len(protocol))) }() // it fails from the cut on
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		h.t.Errorf("a flood of %q was not cut", protocol)
	}
}

func (h *natsHub) flooding(as credential) bool {
	return slices.Contains(h.agent(as.id).Flags, lineage.Flooding)
}

func (h *natsHub) events(action audit.Action) (details []string) {
	for _, event := range rig.Must(collect(h.Store.Events(h.t.Context(), audit.Filter{}))) {
		if event.Action == action {
			details = append(details, event.Detail)
		}
	}
	return details
}

// checkHeldOff checks that a client is kept out, and not by a refusal that it would take as final.
func (h *natsHub) checkHeldOff(config *tls.Config, options ...nats.Option) {
	h.t.Helper()
	if _, err := h.dial(config, options...); err == nil || errors.Is(err, nats.ErrAuthorization) {
		h.t.Errorf("while it should be held off: %v", err)
	}
}

func TestEveryKindOfFloodIsCutAndFlagged(t *testing.T) {
	h := newStillHub(t)
	b := h.enroll("bystander")
	bystander := h.connect(b)
	floods := []string{
		"PUB scout.ID.heartbeat 2\r\n{}\r\n", "PUB scout.ID.result.x 0\r\n\r\n", "PING\r\n", "PONG\r\n", "UNSUB 1\r\n",
		"SUB scout.ID.command 1\r\nUNSUB 1\r\n", "SUB denied 1\r\n", "PUB a.subject.that.is.denied 0\r\n\r\n",
	}
	for _, protocol := range floods {
		a := h.enroll("a")
		quiet := h.connect(a)
		h.flood(clientTLS(a.cert), login, strings.ReplaceAll(protocol, "ID", string(a.id)))
		rig.Eventually(t, "the cut of its other connection", quiet.IsClosed)
		defer rig.Eventually(t, "the flag for "+protocol, func() bool { return h.flooding(a) })
	}
	if beat(bystander, b, message.Heartbeat{}); h.flooding(b) {
		t.Error("the bystander was flagged")
	}
}

func TestAHoldEndsByItselfAndGrowsWithEachFlood(t *testing.T) {
	h := newStillHub(t)
	a := h.enroll("a")
	h.connect(a)
	h.Store.Fail(nil, errOutage) // the flag must wait
	h.flood(clientTLS(a.cert), login, "PONG\r\n")
	h.Store.Fail(nil, nil)
	rig.Eventually(t, "the flag", func() bool { return h.flooding(a) })
	a = h.rotate(a) // the enrollment port is open to it, but a new certificate does not end the hold
	h.checkHeldOff(clientTLS(a.cert))

	h.skip(10 * time.Second)
	beat(h.connect(a), a, message.Heartbeat{})
	h.flood(clientTLS(a.cert), login, "PONG\r\n")
	h.skip(10 * time.Second)
	h.checkHeldOff(clientTLS(a.cert))
	h.skip(10 * time.Second)
	beat(h.connect(a), a, message.Heartbeat{})
	if got := h.events("agent.flag"); len(got) != 1 || !strings.Contains(got[0], "flooding") {
		t.Errorf("audited %q", got)
	}
}

func TestAFloodIsCountedAcrossConnections(t *testing.T) {
	h := newStillHub(t)
	a := h.enroll("a")
	for range 8 { // each is within the limit
		plain, _ := greet(t, h.broker.Addr())
		conn := tls.Client(plain, clientTLS(a.cert))
		go func() {
			_, _ = io.WriteString(conn, login+strings.Repeat("PONG\r\n", 30_000)+"PUB "+a.Report("k")+" 260000\r\n")
		}()
	}
	rig.Eventually(t, "the flag", func() bool { return h.flooding(a) })
}

func TestAFloodOfConnectionsIsFlaggedOnlyWithTheAgentsKey(t *testing.T) {
	h := newStillHub(t)
	a := h.enroll("a")
	forged := forge.Root(t, "other").Leaf(t, identity.URIOf(a.cert.Leaf).String(), x509.ExtKeyUsageClientAuth,
		func(c *x509.Certificate) { c.SerialNumber = a.cert.Leaf.SerialNumber })
	for range 319 {
		h.connect(a).Close()
	}
	for range 3 {
		_, _ = h.dial(clientTLS(tls.Certificate{Certificate: a.cert.Certificate, PrivateKey: forged.Key}))
		_, _ = h.dial(clientTLS(tls.Certificate{Certificate: [][]byte{forged.Cert.Raw}, PrivateKey: forged.Key}))
	}
	last := h.connect(a) // the last that is allowed, unless the strangers' were counted
	h.checkHeldOff(clientTLS(a.cert))
	rig.Eventually(t, "the cut and the flag", func() bool { return last.IsClosed() && h.flooding(a) })
}

func TestABurstOfTheLargestReportsIsNoFlood(t *testing.T) {
	h := newStillHub(t)
	a, report := h.enroll("a"), []byte(`"`+strings.Repeat("x", message.MaxSize-2)+`"`)
	var senders sync.WaitGroup
	for range 8 {
		conn := h.connect(a)
		senders.Go(func() {
			for range 12 {
				_ = conn.Publish(a.Report("k"), report) // alive sees a failure
			}
			if !alive(conn) {
				t.Error("cut")
			}
		})
	}
	senders.Wait()
}

func TestAUserThatFloodsIsCutHeldOffAndAudited(t *testing.T) {
	h := newStillHub(t)
	quiet, bystander := h.viewer("vera"), h.viewer("other")
	h.flood(clientTLS(), `CONNECT {"verbose":false,"user":"vera","pass":"`+password+`"}`+"\r\n", "PING\r\n")
	h.awaitCut(quiet, bystander)
	h.checkHeldOff(clientTLS(), nats.UserInfo("vera", password))
	rig.Eventually(t, "the audit event", func() bool {
		return slices.ContainsFunc(h.events("user.flood"), func(detail string) bool { return strings.HasPrefix(detail, "vera: ") })
	})
	h.skip(10 * time.Second)
	rig.Must(h.dial(clientTLS(), nats.UserInfo("vera", password)))
}

func TestAUsersConnectionsAreBoundedInNumberAndRate(t *testing.T) {
	h := newStillHub(t)
	node := nats.UserInfo(string(account.Node), account.NodePassword([]byte(secret))) // it needs no hashing
	var conns []*nats.Conn
	for range 64 {
		conns = append(conns, rig.Must(h.dial(clientTLS(), node)))
	}
	h.awaitCut(conns[31], conns[32:]...)
	h.checkHeldOff(clientTLS(), node)
}
