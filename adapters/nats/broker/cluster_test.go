package broker_test

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/nats/broker"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

func TestThreeHubsServeOneFleet(t *testing.T) {
	peers := []string{rig.FreeAddr(t), rig.FreeAddr(t), rig.FreeAddr(t)}
	hubs := []*natsHub{newClusterHub(t, broker.Cluster{Addr: peers[0], Peers: peers, Secret: secret})}
	for _, addr := range peers[1:] {
		hubs = append(hubs, hubs[0].startPeer(broker.Cluster{Addr: addr, Peers: peers, Secret: secret}))
	}
	a := hubs[0].enroll("a")
	everyHubSays := func(connected bool) {
		for _, h := range hubs {
			rig.Eventually(t, "the mesh and its view of the agent", func() bool { return h.broker.Peers() == 2 && h.agent(a.id).Connected == connected })
		}
	}
	everyHubSays(false)
	conn := hubs[1].obey(a, pong)
	everyHubSays(true)
	for i, h := range hubs {
		if got := h.ping(a)(); got.Verdict != fleet.Done {
			t.Errorf("from Hub %d: %+v", i, got)
		}
	}
	if found := conn.DiscoveredServers(); len(found) > 0 {
		t.Errorf("advertised %v", found)
	}

	replies := rig.Must(conn.SubscribeSync(a.Inbox() + ".beat"))
	rig.Check(conn.PublishRequest(a.Heartbeat(), replies.Subject, []byte("{}")))
	clone := hubs[2].connect(a)
	for range 3 {
		speak(conn, a, "A")
		speak(clone, a, "B")
	}
	rig.Eventually(t, "the flag for a clone on another Hub", func() bool { return hubs[0].flagged(a) })
	rig.Eventually(t, "exactly one reply", func() bool { return pending(conn, replies) == 1 })

	conn.Close()
	everyHubSays(false)
	heard := make(chan message.Command, 1)
	hubs[1].obey(a, record(heard))
	outcome := hubs[0].ping(a)
	<-heard
	hubs[1].broker.Close()
	hubs[2].obey(a, pong)
	if got := outcome(); got.Verdict != fleet.Done {
		t.Errorf("after the Scout's Hub stopped: %+v", got)
	}
}

// greeted reports whether a route's other end goes on from the handshake to introduce itself.
func greeted(conn net.Conn) bool {
	defer conn.Close()
	rig.Check(conn.SetDeadline(time.Now().Add(rig.Timeout)))
	_, _ = io.WriteString(conn, `CONNECT {"user":"vera","pass":"`+password+`","name":"other","cluster":"scout"}`+"\r\nPING\r\n")
	line, _ := bufio.NewReader(conn).ReadString('\n')
	return strings.HasPrefix(line, "INFO") || strings.HasPrefix(line, "CONNECT") || strings.HasPrefix(line, "PONG")
}

func TestOnlyTheSecretJoinsACluster(t *testing.T) {
	peer := rig.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer peer.Close()
	h := newClusterHub(t, broker.Cluster{Addr: "127.0.0.1:0", Peers: []string{peer.Addr().String()}, Secret: secret})
	h.viewer("vera")
	dial := func() net.Conn { return rig.Must(net.Dial("tcp", h.broker.ClusterAddr().String())) }
	member, stranger := rig.Must(broker.RouteTLS(secret)).Certificates[0], rig.Must(broker.RouteTLS(secret + "x")).Certificates[0]
	for name, cert := range map[string]tls.Certificate{
		"another secret":                     stranger,
		"a Scout's certificate":              h.enroll("a").cert,
		"a member's certificate but not key": {Certificate: member.Certificate, PrivateKey: stranger.PrivateKey},
		"the secret":                         member,
		"the secret and too large a chain": {
			Certificate: slices.Concat(member.Certificate, forge.Crowded(t, 17, 0).Certificate), PrivateKey: member.PrivateKey,
		},
	} {
		// These ends accept anyone, so it is the Hub that must refuse.
		calling, called := greeted(tls.Client(dial(), clientTLS(cert))), greeted(tls.Server(rig.Must(peer.Accept()), clientTLS(cert)))
		if want := name == "the secret"; calling != want || called != want {
			t.Errorf("with %s: let in %t, joined %t", name, calling, called)
		}
	}
	if greeted(tls.Client(dial(), clientTLS())) || greeted(dial()) {
		t.Error("a password was enough")
	}
	if _, err := h.dial(clientTLS(member), nats.Name("hub")); err == nil {
		t.Error("the cluster's key works as a client's")
	}
}
