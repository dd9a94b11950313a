package broker_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"iter"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/nats/broker"
	"cyphers.example/scout/adapters/nats/wire"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/hubtest"
)

const secret = "0123456789abcdef0123456789abcdef"

var (
	admin     = audit.Origin{Actor: "admin"}
	errOutage = errors.New("the database is unavailable")
)

// natsHub is a Hub that serves NATS on loopback.
type natsHub struct {
	*hubtest.Hub
	*fleet.Service
	t      testing.TB
	broker *broker.Broker
	// failing tells the fleet service that the database is unavailable.
	failing atomic.Bool
}

func newHub(t testing.TB) *natsHub { return newClusterHub(t, broker.Cluster{}) }

func newClusterHub(t testing.TB, cluster broker.Cluster) *natsHub {
	hub := hubtest.New(t)
	hub.NodeSecret = secret
	return serve(t, hub.Bootstrap(setup.Choice{Plan: ca.Plan{Hosts: []string{"127.0.0.1"}}}), cluster)
}

// startPeer starts another Hub of the deployment.
func (h *natsHub) startPeer(cluster broker.Cluster) *natsHub {
	peer := h.Peer("peer " + cluster.Addr)
	rig.OK(h.t, peer.Restart())
	return serve(h.t, peer, cluster)
}

func serve(t testing.TB, hub *hubtest.Hub, cluster broker.Cluster) *natsHub {
	ctx, h := t.Context(), &natsHub{Hub: hub, Service: hub.Fleet, t: t}
	h.broker = rig.Must(broker.Listen(broker.Config{Addr: "127.0.0.1:0", Certificate: hub.Certificate, Cluster: cluster}))
	hub.Fleet.Bus = h.broker
	watch := state.NewWatch(hub.Store)
	if cluster.Addr != "" {
		hub.Fleet.Cluster = fleet.Cluster{Mesh: h.broker, Revoked: hub.Store, Logins: hub.Users, StoreFailing: h.failing.Load}
	}
	watch.Follow(func(ctx context.Context) error {
		if h.failing.Load() {
			return errOutage
		}
		return hub.Users.Refresh(ctx)
	}, hub.Fleet.Recheck)
	var running sync.WaitGroup
	running.Go(func() { watch.Run(ctx) })
	running.Go(func() { hub.Fleet.Run(ctx) })
	running.Go(func() { _ = h.broker.Serve(ctx, hub.Fleet) })
	t.Cleanup(running.Wait)
	return h
}

func (h *natsHub) skip(forward time.Duration) { h.Skew.Add(int64(forward)) }

// setOutage makes the database fail, or work again.
func (h *natsHub) setOutage(on bool) {
	if on {
		h.Store.Fail(errOutage, errOutage)
	} else {
		h.Store.Fail(nil, nil)
	}
}

func (h *natsHub) agent(id identity.AgentID) fleet.AgentDetails {
	return rig.Must(h.Show(h.t.Context(), string(id)))
}

// credential is what a NATS client needs to speak as an agent.
type credential struct {
	wire.Subjects
	id    identity.AgentID
	name  string
	cert  tls.Certificate
	token lineage.Token
}

func (h *natsHub) enroll(name string) credential { return h.enrollIn("", name) }

func (h *natsHub) enrollIn(segment identity.Segment, name string) credential {
	return h.request(enrollment.Peer{}, h.Token(enrollment.TokenRequest{}), segment, name)
}

func (h *natsHub) rotate(old credential) credential {
	return h.request(enrollment.Peer{Certificate: old.cert.Leaf}, old.token, "", old.name)
}

func (h *natsHub) request(peer enrollment.Peer, token lineage.Token, segment identity.Segment, name string) credential {
	key := forge.Key(h.t)
	request := hubtest.Request(token, name, key)
	request.Segment = segment
	got := rig.Must(h.Ask(peer, request))
	cert := tls.Certificate{Certificate: [][]byte{got.Cert.Raw}, PrivateKey: key, Leaf: got.Cert}
	return credential{wire.Subjects(got.AgentID), got.AgentID, name, cert, got.ReEnrollmentToken}
}

// clientTLS trusts any server: these tests are about whom the server trusts.
func clientTLS(certs ...tls.Certificate) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, Certificates: certs} //nolint:gosec // see above
}

func (h *natsHub) dial(config *tls.Config, options ...nats.Option) (*nats.Conn, error) {
	conn, err := nats.Connect("tls://"+h.broker.Addr().String(), append(options, nats.Secure(config), nats.NoReconnect(),
		nats.Timeout(rig.Timeout), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))...)
	if err == nil {
		h.t.Cleanup(conn.Close)
	}
	return conn, err
}

func (h *natsHub) connect(as credential) *nats.Conn {
	return rig.Must(h.dial(clientTLS(as.cert), nats.CustomInboxPrefix(as.Inbox())))
}

// obey connects a host that answers each command with what respond gives, or not at all for nil.
func (h *natsHub) obey(as credential, respond func(message.Command) []byte) *nats.Conn {
	conn := h.connect(as)
	rig.Must(conn.Subscribe(as.Command(), func(msg *nats.Msg) {
		var command message.Command
		rig.Check(json.Unmarshal(msg.Data, &command))
		if result := respond(command); result != nil {
			_ = conn.Publish(as.Result(command.ID), result)
		}
	}))
	rig.Check(conn.FlushTimeout(rig.Timeout))
	return conn
}

func pong(message.Command) []byte { return []byte(`{"output":"pong"}`) }

func ask[T any](conn *nats.Conn, subject string, body []byte) (reply T) {
	rig.Check(json.Unmarshal(rig.Must(conn.Request(subject, body, rig.Timeout)).Data, &reply))
	return reply
}

func beat(conn *nats.Conn, as credential, heartbeat message.Heartbeat) message.HeartbeatReply {
	return ask[message.HeartbeatReply](conn, as.Heartbeat(), rig.Must(json.Marshal(heartbeat)))
}

func alive(conn *nats.Conn) bool { return conn.FlushTimeout(rig.Timeout) == nil }

// pending counts what a subscription has got, once all that the server has sent is in.
func pending(conn *nats.Conn, subscription *nats.Subscription) int {
	rig.Check(conn.FlushTimeout(rig.Timeout))
	count, _, err := subscription.Pending()
	return rig.Must(count, err)
}

func collect[T any](all iter.Seq2[T, error]) (items []T, err error) {
	for item, err := range all {
		if err != nil {
			return items, err
		}
		items = append(items, item)
	}
	return items, nil
}
