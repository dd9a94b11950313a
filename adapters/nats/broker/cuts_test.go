package broker_test

import (
	"crypto/tls"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/nats/broker"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
)

// awaitCut checks that one connection is cut, and no other.
func (h *natsHub) awaitCut(conn *nats.Conn, others ...*nats.Conn) {
	h.t.Helper()
	rig.Eventually(h.t, "the cut", conn.IsClosed)
	rig.Check(h.Recheck(h.t.Context()))
	for i, other := range others {
		if !alive(other) {
			h.t.Errorf("bystander %d was cut too", i)
		}
	}
}

func TestRevocationOnAnyHubCutsThatAgentAlone(t *testing.T) {
	h := newHub(t)
	a, b := h.enroll("a"), h.enroll("b")
	revoked, bystander, viewer := h.connect(a), h.connect(b), h.viewer("vera")
	rig.Must(h.startPeer(broker.Cluster{}).Revoke(t.Context(), admin, "a"))
	h.awaitCut(revoked, bystander, viewer)
	if _, err := h.dial(clientTLS(a.cert)); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("coming back: %v", err)
	}
}

func TestARevocationDuringAdmissionIsNotMissed(t *testing.T) {
	h := newHub(t)
	a := h.enroll("a")
	h.connect(a).Close() // now admission only reads
	var rechecked atomic.Bool
	h.Store.AfterFamily.Store(new(func() {
		h.RevokeAgent(a.id)
		rig.Check(h.Recheck(t.Context()))
		rechecked.Store(true)
	}))
	if _, err := h.dial(clientTLS(a.cert)); err == nil {
		t.Error("it got in on a record read before its revocation")
	}
	rig.Eventually(t, "the recheck to end", rechecked.Load) // its cut ends the dial first
}

func TestARetiredCertificateIsCutAfterTheOverlap(t *testing.T) {
	h := newHub(t)
	a := h.enroll("a")
	old := h.connect(a)
	next := h.connect(h.rotate(a))
	if rig.Check(h.Recheck(t.Context())); !alive(old) {
		t.Fatal("cut at once")
	}
	h.skip(lineage.Overlap)
	h.awaitCut(old, next)
}

func TestAnExpiredCertificateIsCutAndKeptOut(t *testing.T) {
	h := newHub(t)
	a := h.enroll("a")
	h.skip(span.Day)
	expiring, bystander := h.connect(a), h.connect(h.enroll("b"))
	h.skip(a.cert.Leaf.NotAfter.Sub(h.Now()) + time.Second)
	h.awaitCut(expiring, bystander)
	rig.Check(h.Refresh(t.Context()))
	if _, err := h.dial(clientTLS(a.cert)); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("coming back: %v", err)
	}
}

func TestAChangeToAUserCutsThatUserAlone(t *testing.T) {
	h := newHub(t)
	removed, changed, kept, scout := h.viewer("rem"), h.viewer("cha"), h.viewer("kep"), h.connect(h.enroll("a"))
	rig.Must(h.Users.RemoveUser(t.Context(), admin, "rem"))
	h.awaitCut(removed, changed, kept, scout)
	rig.Must(h.Users.SetPassword(t.Context(), admin, "cha", password+"!"))
	h.awaitCut(changed, kept, scout)
}

func served(conn *nats.Conn) tls.ConnectionState { return rig.Must(conn.TLSConnectionState()) }

func TestRevokingTheHubsCertificateMakesScoutsShakeHandsAgain(t *testing.T) {
	h := newHub(t)
	a := h.enroll("a")
	before := h.connect(a)
	serial := pki.SerialOf(served(before).PeerCertificates[0])
	rig.Check(h.RevokeCertificate(t.Context(), admin, serial))
	rig.Check(h.Refresh(t.Context()))
	after := h.connect(a)
	if state := served(after); pki.SerialOf(state.PeerCertificates[0]) == serial || len(state.OCSPResponse) == 0 {
		t.Error("the new handshake lacks a new certificate with a staple")
	}
	h.awaitCut(before, after)
}

func TestAnAgentsOldestConnectionMakesWay(t *testing.T) {
	h := newHub(t)
	a := h.enroll("a")
	var conns []*nats.Conn
	for range 9 {
		conns = append(conns, h.connect(a))
	}
	h.awaitCut(conns[0], conns[1:]...)
}

func TestAFloodingScoutIsCutWhileOthersAreServed(t *testing.T) {
	h := newHub(t)
	a, b := h.enroll("a"), h.enroll("b")
	flooder, bystander := h.connect(a), h.connect(b)
	for range 20_000 {
		_ = flooder.Publish(a.Heartbeat(), []byte("{}")) // it fails from the cut on
	}
	h.awaitCut(flooder, bystander)
	beat(bystander, b, message.Heartbeat{})
}

func TestTheSnapshotCountsOnlyOpenConnections(t *testing.T) {
	h := newHub(t)
	scout, viewer := h.connect(h.enroll("a")), h.viewer("vera")
	if got := h.Snapshot(t.Context()); got.Scouts != 1 || got.Users != 1 || got.Census.ByStatus[lineage.StatusActive] != 1 {
		t.Errorf("%+v", got)
	}
	scout.Close()
	viewer.Close()
	rig.Eventually(t, "both to be forgotten", func() bool { got := h.Snapshot(t.Context()); return got.Scouts+got.Users == 0 })
}
