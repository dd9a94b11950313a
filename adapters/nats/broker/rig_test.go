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

	"cyphers.example/scout/adapters/hubdir"
	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/adapters/nats/broker"
	"cyphers.example/scout/adapters/nats/wire"
	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

const secret = "0123456789abcdef0123456789abcdef"

var (
	admin   = audit.Origin{Actor: "admin"}
	errAway = errors.New("the database is away")
)

// store is the real one, with faults to switch on.
type store struct {
	*sqlstore.Store
	away         atomic.Bool
	afterFamily  atomic.Pointer[func()] // runs once
	beforeReport atomic.Pointer[func(identity.AgentID)]
}

func (s *store) Family(ctx context.Context, id identity.AgentID, presented pki.Serial) (lineage.Family, error) {
	if s.away.Load() {
		return lineage.Family{}, errAway
	}
	family, err := s.Store.Family(ctx, id, presented)
	if hook := s.afterFamily.Swap(nil); hook != nil {
		(*hook)()
	}
	return family, err
}

func (s *store) Ended(ctx context.Context, serials []pki.Serial) ([]lineage.Certificate, error) {
	if s.away.Load() {
		return nil, errAway
	}
	return s.Store.Ended(ctx, serials)
}

func (s *store) PutReport(ctx context.Context, agent identity.AgentID, report ports.Report) error {
	if hook := s.beforeReport.Load(); hook != nil {
		(*hook)(agent)
	}
	if s.away.Load() {
		return errAway
	}
	return s.Store.PutReport(ctx, agent, report)
}

// deployment is what Hubs share.
type deployment struct {
	t       testing.TB
	store   *store
	ring    ports.KeyRing
	rootKey []byte
	ahead   atomic.Int64 // how far the Hubs' clock is
}

func (d *deployment) now() time.Time             { return time.Now().Add(time.Duration(d.ahead.Load())) }
func (d *deployment) skip(forward time.Duration) { d.ahead.Add(int64(forward)) }

func newDeployment(t testing.TB) *deployment {
	dir := rig.Must(hubdir.Open(t.TempDir()))
	rig.Check(dir.Create())
	d := &deployment{t: t, store: &store{Store: rig.Must(sqlstore.Open(t.Context(), dir.Database()))}, ring: rig.Must(dir.Ring())}
	t.Cleanup(func() { _ = d.store.Close() })
	founding := rig.Must(ca.Generate(t.Context(), keystore.New(), d.ring, ca.Plan{Hosts: []string{"127.0.0.1"}}, d.now()))
	rig.Must(ca.Found(t.Context(), d.store, founding, d.now()))
	d.rootKey = founding.RootKey
	return d
}

type hub struct {
	*deployment
	*fleet.Service
	broker    *broker.Broker
	authority *ca.Authority
	scouts    *enrollment.Service
	users     *auth.Service
}

func newHub(t testing.TB) *hub { return newDeployment(t).start(broker.Cluster{}) }

func (d *deployment) start(cluster broker.Cluster) *hub {
	ctx, refusals := d.t.Context(), state.NewRefusals(d.store)
	h := &hub{deployment: d}
	h.authority = rig.Must(ca.Open(ctx, ca.Config{
		Store: d.store, Keys: keystore.New(), Ring: d.ring, Node: ports.Node{ID: "node"}, Now: d.now,
		PKIURL: func(host string) string { return "http://" + host },
	}))
	h.users = rig.Must(auth.Open(ctx, auth.Config{Store: d.store, Refusals: refusals, Now: d.now, NodeSecret: []byte(secret)}))
	h.scouts = &enrollment.Service{Store: d.store, Authority: h.authority, Settings: settings.Defaults, Refusals: refusals, Now: d.now}
	h.broker = rig.Must(broker.Listen(broker.Config{Addr: "127.0.0.1:0", Certificate: h.authority.Certificate, Cluster: cluster}))
	h.Service = fleet.New(fleet.Config{
		Store: d.store, Bus: h.broker, Authority: h.authority, Scouts: h.scouts, Users: h.users, Settings: settings.Defaults, Now: d.now,
	})
	watch := state.NewWatch(d.store)
	watch.Follow(h.users.Refresh, h.Recheck)
	var running sync.WaitGroup
	running.Go(func() { watch.Run(ctx) })
	running.Go(func() { h.Run(ctx) })
	running.Go(func() { _ = h.broker.Serve(ctx, h.Service) })
	d.t.Cleanup(running.Wait)
	return h
}

func (h *hub) agent(id identity.AgentID) fleet.Dossier {
	return rig.Must(h.Show(h.t.Context(), string(id)))
}

// host is an enrolled identity.
type host struct {
	wire.Subjects
	id    identity.AgentID
	name  string
	cert  tls.Certificate
	token lineage.Token
}

func (h *hub) enroll(name string) host { return h.enrollIn("", name) }

func (h *hub) enrollIn(segment identity.Segment, name string) host {
	invitation := rig.Must(h.scouts.Invite(h.t.Context(), admin, enrollment.TokenOrder{}))
	return h.request(enrollment.Peer{}, name, message.EnrollRequest{Token: invitation.Token, Segment: segment})
}

func (h *hub) rotate(old host) host {
	return h.request(enrollment.Peer{Certificate: old.cert.Leaf}, old.name, message.EnrollRequest{Token: old.token})
}

func (h *hub) request(peer enrollment.Peer, name string, request message.EnrollRequest) host {
	key := forge.Key(h.t)
	request.CSR = string(rig.Must(pki.NewRequest(name, key)))
	reply := rig.Must(h.scouts.Enroll(h.t.Context(), peer, request))
	leaf := rig.Must(pki.ParseCertificates([]byte(reply.Certificate)))[0]
	return host{wire.Subjects(reply.AgentID), reply.AgentID, name, tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key, Leaf: leaf}, reply.ReEnrollmentToken}
}

// clientTLS trusts any server: these tests are about whom the server trusts.
func clientTLS(certs ...tls.Certificate) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, Certificates: certs} //nolint:gosec // see above
}

func (h *hub) dial(config *tls.Config, options ...nats.Option) (*nats.Conn, error) {
	conn, err := nats.Connect("tls://"+h.broker.Addr().String(), append(options, nats.Secure(config), nats.NoReconnect(),
		nats.Timeout(rig.Patience), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))...)
	if err == nil {
		h.t.Cleanup(conn.Close)
	}
	return conn, err
}

func (h *hub) connect(as host) *nats.Conn {
	return rig.Must(h.dial(clientTLS(as.cert), nats.CustomInboxPrefix(as.Inbox())))
}

// obey connects a host that answers each command with what respond gives, or not at all for nil.
func (h *hub) obey(as host, respond func(message.Command) []byte) *nats.Conn {
	conn := h.connect(as)
	rig.Must(conn.Subscribe(as.Command(), func(msg *nats.Msg) {
		var command message.Command
		rig.Check(json.Unmarshal(msg.Data, &command))
		if result := respond(command); result != nil {
			_ = conn.Publish(as.Result(command.ID), result)
		}
	}))
	rig.Check(conn.FlushTimeout(rig.Patience))
	return conn
}

func pong(message.Command) []byte { return []byte(`{"output":"pong"}`) }

func ask[T any](conn *nats.Conn, subject string, body []byte) (reply T) {
	rig.Check(json.Unmarshal(rig.Must(conn.Request(subject, body, rig.Patience)).Data, &reply))
	return reply
}

func beat(conn *nats.Conn, as host, heartbeat message.Heartbeat) message.HeartbeatReply {
	return ask[message.HeartbeatReply](conn, as.Heartbeat(), rig.Must(json.Marshal(heartbeat)))
}

func alive(conn *nats.Conn) bool { return conn.FlushTimeout(rig.Patience) == nil }

// pending counts what a subscription has got, once all that the server has sent is in.
func pending(conn *nats.Conn, subscription *nats.Subscription) int {
	rig.Check(conn.FlushTimeout(rig.Patience))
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
