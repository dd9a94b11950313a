package hubtest

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"slices"
	"sync"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

// Route names a kind of request to the enrollment port.
type Route string

// The routes that concern workloads. The others are all Other.
const (
	Manifest    Route = "manifest"
	Trust       Route = "trust"
	Certificate Route = "certificate"
	Token       Route = "token"
	Other       Route = "other"
)

// ErrDown is what a host gets while the network is down.
var ErrDown = fault.Unreachable.Errorf("the Hub is down")

// Faults are what a Network does wrong. Each function may be nil.
type Faults struct {
	// Down refuses every connection, and ends those to NATS.
	Down bool
	// Refuse answers in the Hub's place, unless it returns nil.
	Refuse func(url string, route Route) error
	// Delay runs once the Hub has answered, before the host hears of it. It may wait.
	Delay func(ctx context.Context, route Route)
	// These change the Hub's replies.
	Manifest    func(*workload.Manifest)
	Trust       func(*workload.Trust)
	Certificate func(workload.CertificateRequest, *workload.CertificateReply)
	Token       func(workload.TokenRequest, *workload.TokenReply)
}

// Network carries hosts' requests, heartbeats and workload notices in memory, so that running Scouts and a Hub
// can share a synctest bubble. It carries no commands, reports or pushed policies.
type Network struct {
	hub *Hub

	mu     sync.Mutex // held while the Hub answers or changes
	faults Faults
	counts map[Route]int
	links  []*link
}

// Network returns a network that leads to this Hub, whatever the URL.
func (h *Hub) Network() *Network { return &Network{hub: h, counts: map[Route]int{}} }

// Attach puts a Scout on the network.
func (n *Network) Attach(config *agent.Config) { config.Hub, config.Broker, config.CRLs = n, n, n }

// SetFaults replaces the faults.
func (n *Network) SetFaults(faults Faults) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.faults = faults; faults.Down {
		n.cutAll()
	}
}

func (n *Network) cutAll() {
	for _, l := range n.links {
		l.Cut()
	}
	n.links = nil
}

// Count is how many requests hosts have made, answered or not.
func (n *Network) Count(route Route) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.counts[route]
}

// Change changes the Hub while no request is in it, and then does what its loops would: it signs CRLs,
// cuts off revoked hosts and sends notices. The change may restart or restore the Hub.
func (n *Network) Change(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	h, ctx, before := n.hub, n.hub.t.Context(), n.hub.Fleet
	h.Issuance.Bus = n
	rig.OK(h.t, h.Issuance.Notify(ctx)) // the Hub learns who is connected
	if change(); h.Fleet != before {
		n.cutAll()
	}
	h.Issuance.Bus = n
	rig.OK(h.t, h.Refresh(ctx))
	rig.OK(h.t, h.Fleet.Recheck(ctx))
	if h.BundleVersion() > 0 {
		rig.OK(h.t, h.Issuance.RenewCRLs(ctx))
	}
	rig.OK(h.t, h.Issuance.Notify(ctx))
}

// Notify implements ports.WorkloadBus, within Change.
func (n *Network) Notify(id identity.AgentID, versions workload.Versions) error {
	for _, l := range n.links {
		if l.agent == id && l.Open() && l.onNotice != nil {
			l.onNotice(versions)
		}
	}
	return nil
}

// FetchCRL implements ports.CRLSource. The PKI port is never reachable.
func (*Network) FetchCRL(context.Context, string) ([]byte, error) { return nil, ErrDown }

func (n *Network) shakeHands(client ports.Handshake) (served pki.Serial, err error) {
	if n.faults.Down {
		return served, ErrDown
	}
	own, err := n.hub.Certificate(client.Pin)
	if err != nil {
		return served, err
	}
	return pki.SerialOf(own.Leaf), client.Verify(rig.Must(x509.ParseCertificates(bytes.Join(own.Certificate, nil))), own.OCSPStaple)
}

// client is a connection to the enrollment port.
type client struct {
	ports.EnrollClient // it carries no attestation
	n                  *Network
	url                string
	handshake          ports.Handshake
	shaken             bool
}

// Dial implements ports.HubDialer.
func (n *Network) Dial(url string, handshake ports.Handshake) ports.EnrollClient {
	return &client{n: n, url: url, handshake: handshake}
}

// carry passes the reply through JSON, so that the host shares no memory with the Hub.
func carry[Reply any](ctx context.Context, c *client, route Route, serve func(*enrollment.Service, context.Context, enrollment.Peer) (Reply, error), lie func(Faults, *Reply)) (Reply, error) {
	n := c.n
	n.mu.Lock()
	n.counts[route]++
	faults := n.faults
	var reply, arrived Reply
	var err error
	if !c.shaken || faults.Down {
		_, err = n.shakeHands(c.handshake)
	}
	if c.shaken = err == nil; err == nil && faults.Refuse != nil {
		err = faults.Refuse(c.url, route)
	}
	if err == nil {
		reply, err = serve(n.hub.Enrollment, ctx, enrollment.Peer{Pin: c.handshake.Pin, Certificate: c.handshake.Cert})
	}
	if err == nil {
		if rig.Check(json.Unmarshal(rig.Must(json.Marshal(reply)), &arrived)); lie != nil {
			lie(faults, &arrived)
		}
	}
	n.mu.Unlock()
	if faults.Delay != nil {
		faults.Delay(ctx, route)
	}
	return arrived, err
}

func with[Request, Reply any](serve func(*enrollment.Service, context.Context, enrollment.Peer, Request) (Reply, error), request Request) func(*enrollment.Service, context.Context, enrollment.Peer) (Reply, error) {
	return func(s *enrollment.Service, ctx context.Context, peer enrollment.Peer) (Reply, error) {
		return serve(s, ctx, peer, request)
	}
}

func (c *client) Close() {}

func (c *client) Info(ctx context.Context) (message.HubInfo, error) {
	return carry(ctx, c, Other, (*enrollment.Service).Describe, nil)
}

func (c *client) Policy(ctx context.Context) (message.SignedPolicy, error) {
	return carry(ctx, c, Other, (*enrollment.Service).Policy, nil)
}

func (c *client) Enroll(ctx context.Context, request message.EnrollRequest) (message.EnrollReply, error) {
	return carry(ctx, c, Other, with((*enrollment.Service).Enroll, request), nil)
}

func (c *client) ExchangeReceipt(ctx context.Context, held message.Receipt) (message.Receipt, error) {
	return carry(ctx, c, Other, with((*enrollment.Service).ExchangeReceipt, held), nil)
}

func (c *client) WorkloadManifest(ctx context.Context) (workload.Manifest, error) {
	return carry(ctx, c, Manifest, (*enrollment.Service).WorkloadManifest, func(f Faults, reply *workload.Manifest) {
		if f.Manifest != nil {
			f.Manifest(reply)
		}
	})
}

func (c *client) WorkloadTrust(ctx context.Context) (workload.Trust, error) {
	return carry(ctx, c, Trust, (*enrollment.Service).WorkloadTrust, func(f Faults, reply *workload.Trust) {
		if f.Trust != nil {
			f.Trust(reply)
		}
	})
}

func (c *client) WorkloadCertificate(ctx context.Context, request workload.CertificateRequest) (workload.CertificateReply, error) {
	return carry(ctx, c, Certificate, with((*enrollment.Service).WorkloadCertificate, request), func(f Faults, reply *workload.CertificateReply) {
		if f.Certificate != nil {
			f.Certificate(request, reply)
		}
	})
}

func (c *client) WorkloadToken(ctx context.Context, request workload.TokenRequest) (workload.TokenReply, error) {
	return carry(ctx, c, Token, with((*enrollment.Service).WorkloadToken, request), func(f Faults, reply *workload.TokenReply) {
		if f.Token != nil {
			f.Token(request, reply)
		}
	})
}

// link is both ends of a NATS connection.
type link struct {
	ports.BrokerLink
	n        *Network
	agent    identity.AgentID
	alive    context.Context
	end      context.CancelCauseFunc
	onNotice func(workload.Versions)
}

// Connect implements ports.BrokerDialer.
func (n *Network) Connect(ctx context.Context, _ string, id identity.AgentID, handshake ports.Handshake) (ports.BrokerLink, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	served, err := n.shakeHands(handshake)
	if err != nil {
		return nil, err
	}
	l := &link{n: n, agent: id}
	l.alive, l.end = context.WithCancelCause(n.hub.t.Context())
	if _, err := n.hub.Fleet.AdmitScout(ctx, fleet.IncomingConn{Connection: l, Served: served}, handshake.Cert); err != nil {
		return nil, fault.Denied.Errorf("the broker refuses the certificate") // a broker does not say why
	}
	n.links = append(slices.DeleteFunc(n.links, func(old *link) bool { return !old.Open() }), l)
	return l, nil
}

func (l *link) Open() bool             { return l.alive.Err() == nil }
func (l *link) Cut()                   { l.end(ErrDown) }
func (l *link) Close()                 { l.Cut() }
func (l *link) Alive() context.Context { return l.alive }

func (*link) Listen(func(message.Command), func(policy.Signed)) error { return nil }

func (l *link) ListenForWorkloads(onNotice func(workload.Versions)) error {
	l.n.mu.Lock()
	defer l.n.mu.Unlock()
	l.onNotice = onNotice
	return nil
}

func (l *link) Heartbeat(_ context.Context, beat message.Heartbeat) (message.HeartbeatReply, error) {
	l.n.mu.Lock()
	defer l.n.mu.Unlock()
	if !l.Open() {
		return message.HeartbeatReply{}, ErrDown
	}
	reply, answered := l.n.hub.Fleet.Heartbeat(l.agent, rig.Must(json.Marshal(beat)))
	if !answered {
		return reply, ErrDown
	}
	return reply, nil
}
