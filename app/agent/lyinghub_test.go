package agent_test

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/hubtest"
)

const (
	hubURI   = "spiffe://scout.internal/hub"
	agentURI = "spiffe://scout.internal/agent/default/a1"
)

var domain = spiffeid.RequireTrustDomainFromString("scout.internal")

// lyingHub stands between one host and a real Hub, which issues and admits. It can fail or change
// what the host gets. The tests hold its keys, so they can sign what no Hub would.
type lyingHub struct {
	t testing.TB
	sync.Mutex
	real   *hubtest.Hub
	root   forge.Holder
	cas    []forge.Holder // the last is current
	leaves map[pki.Fingerprint]forge.Holder
	signer crypto.Signer
	life   time.Duration
	skew   time.Duration

	// The host gets these in place of the real Hub's.
	info    message.HubInfo
	policy  policy.Signed
	version int64

	down       error
	refusal    error // of /enroll alone
	loseReply  bool
	tamper     func(*message.EnrollReply, pki.Request)
	brokerDown error

	issued  map[pki.Serial]bool
	calls   map[string][]time.Time
	link    *link
	beats   []message.Heartbeat
	results map[message.CommandID][]message.Result
}

func newHub(t testing.TB) *lyingHub {
	h := &lyingHub{
		t: t, real: hubtest.New(t), root: forge.Root(t, "root"), life: 47 * span.Day,
		leaves: map[pki.Fingerprint]forge.Holder{}, issued: map[pki.Serial]bool{},
		calls: map[string][]time.Time{}, results: map[message.CommandID][]message.Result{},
	}
	h.real.Clock = h.now
	chain, key := h.addCA()
	h.real.Bootstrap(setup.Choice{Certs: chain, Key: key})
	h.info.Brokers = h.real.Enrollment.Brokers
	h.signer = rig.Must(pki.ParsePrivateKey(rig.Must(h.real.Ring.Load(h.real.Pins().Signer))))
	h.setRules(ruleOf(policy.NoCheck))
	return h
}

func (h *lyingHub) token() lineage.Token {
	return h.real.Token(enrollment.TokenRequest{TTL: span.Span(90 * span.Day)})
}

func ruleOf(check policy.RevocationCheck) policy.Rules {
	rules := policy.DefaultRules(domain)
	rules[0].RevocationCheck = check
	return rules
}

func pinOf(ca forge.Holder) pki.Fingerprint { return pki.CertificateFingerprint(ca.Cert) }

func (h *lyingHub) now() time.Time   { return time.Now().Add(h.skew) }
func (h *lyingHub) ca() forge.Holder { return h.cas[len(h.cas)-1] }

func (h *lyingHub) pins() policy.Pins {
	return policy.Pins{CA: pinOf(h.ca()), Signer: pki.KeyFingerprint(h.signer.Public())}
}

func (h *lyingHub) do(change func()) {
	h.Lock()
	defer h.Unlock()
	change()
}

func (h *lyingHub) count(call string) (n int) {
	h.do(func() { n = len(h.calls[call]) })
	return n
}

// addCA makes a CA that the real Hub does not know yet.
func (h *lyingHub) addCA() (pki.Chain, ports.KeyRef) {
	h.cas = append(h.cas, h.root.CA(h.t, "issuing"))
	h.leaves[pinOf(h.ca())] = h.ca().Leaf(h.t, hubURI, x509.ExtKeyUsageServerAuth)
	return pki.Chain{h.ca().Cert, h.root.Cert}, rig.Must(pki.EncodePrivateKey(h.ca().Key))
}

func (h *lyingHub) switchCA() {
	chain, key := h.addCA()
	rig.OK(h.t, h.real.PrepareCA(h.t.Context(), setup.Operator, pki.EncodeCertificates(chain...), key))
	h.real.NoteBackup()
	rig.OK(h.t, h.real.SwitchCA(h.t.Context(), setup.Operator))
	h.info.Successions = h.real.Successions()
}

func (h *lyingHub) switchSigner() {
	next := forge.Key(h.t)
	rig.OK(h.t, h.real.PrepareSigner(h.t.Context(), setup.Operator, "", rig.Must(pki.EncodePrivateKey(next))))
	h.real.NoteBackup()
	rig.OK(h.t, h.real.SwitchSigner(h.t.Context(), setup.Operator))
	h.signer, h.info.Successions = next, h.real.Successions()
	h.setRules(ruleOf(policy.NoCheck))
}

func (h *lyingHub) setRules(rules policy.Rules) {
	next := policy.Next(h.version, domain, rules, h.now())
	h.policy, h.version = value(next.Sign(h.signer))(h.t), next.Version
}

func (h *lyingHub) signedPolicy() message.SignedPolicy {
	return message.SignedPolicy{Policy: h.policy, Signer: string(value(pki.EncodePublicKey(h.signer.Public()))(h.t))}
}

func (h *lyingHub) caFor(pin pki.Fingerprint) forge.Holder {
	if at := slices.IndexFunc(h.cas, func(ca forge.Holder) bool { return pinOf(ca) == pin }); at >= 0 {
		return h.cas[at]
	}
	return h.ca()
}

func (h *lyingHub) served(pin pki.Fingerprint) []*x509.Certificate {
	ca := h.caFor(pin)
	return []*x509.Certificate{h.leaves[pinOf(ca)].Cert, ca.Cert, h.root.Cert}
}

// forgeCertificate signs a certificate that the real Hub does not know.
func (h *lyingHub) forgeCertificate(ca forge.Holder, uri string, key crypto.PublicKey) *x509.Certificate {
	profile := pki.ScoutProfile{URI: spiffeid.RequireFromString(uri), Key: key, Life: h.life}
	return value(pki.Issuer{Chain: pki.Chain{ca.Cert}, Key: ca.Key}.IssueScout(profile, h.now()))(h.t)
}

func (h *lyingHub) enroll(pin pki.Fingerprint, presented *x509.Certificate, request message.EnrollRequest) (none message.EnrollReply, err error) {
	if h.refusal != nil {
		return none, h.refusal
	}
	h.real.Settings.CertLifetime = span.Span(h.life)
	granted, err := h.real.Ask(enrollment.Peer{Certificate: presented, Pin: pin}, request)
	if err != nil {
		return none, err
	}
	if serial := pki.SerialOf(granted.Cert); !h.issued[serial] {
		h.issued[serial], h.calls["issued"] = true, append(h.calls["issued"], time.Now())
	}
	reply := granted.EnrollReply
	reply.SignedPolicy = h.signedPolicy()
	if h.tamper != nil {
		h.tamper(&reply, value(pki.ParseRequest([]byte(request.CSR)))(h.t))
	}
	if h.loseReply {
		return none, errDown
	}
	return reply, nil
}

// isActive reports whether the real Hub has seen this identity's certificate in use.
func (h *lyingHub) isActive(stored ports.HostIdentity) bool {
	record := rig.Must(h.real.Store.Family(h.t.Context(), stored.State.AgentID, pki.Serial{}))
	return slices.ContainsFunc(record.Certificates, func(c lineage.Certificate) bool {
		return c.Serial == pki.SerialOf(stored.Cert) && c.State == lineage.Active
	})
}

var errDown = fault.Unreachable.Errorf("the Hub is down")

// handshake is a TLS handshake in memory, and the admission that follows it.
func (h *lyingHub) handshake(call string, down error, handshake ports.Handshake) error {
	h.calls[call] = append(h.calls[call], time.Now())
	if down != nil {
		return down
	}
	if err := handshake.Verify(h.served(handshake.Pin), nil); err != nil {
		return err
	}
	if handshake.Cert != nil {
		if _, err := handshake.Key.Sign(rand.Reader, make([]byte, 48), crypto.SHA384); err != nil {
			return err
		}
	}
	_, err := h.real.Enrollment.Describe(h.t.Context(), enrollment.Peer{Certificate: handshake.Cert, Pin: handshake.Pin})
	return err
}

// enrollConn is a connection to the enrollment port, in memory.
type enrollConn struct {
	*lyingHub
	ports.Handshake
}

func (h *lyingHub) Dial(_ string, handshake ports.Handshake) ports.EnrollClient {
	return enrollConn{h, handshake}
}

func (l enrollConn) Close() {}

func (l enrollConn) Info(context.Context) (info message.HubInfo, err error) {
	l.do(func() { info, err = l.info, l.handshake("info", l.down, l.Handshake) })
	return info, err
}

func (l enrollConn) Policy(context.Context) (offer message.SignedPolicy, err error) {
	l.do(func() { offer, err = l.signedPolicy(), l.handshake("policy", l.down, l.Handshake) })
	return offer, err
}

func (l enrollConn) Enroll(_ context.Context, request message.EnrollRequest) (reply message.EnrollReply, err error) {
	l.do(func() {
		if err = l.handshake("enroll", l.down, l.Handshake); err == nil {
			reply, err = l.enroll(l.Pin, l.Cert, request)
		}
	})
	return reply, err
}

func (enrollConn) Challenge(context.Context, message.AttestRequest) (attest.Challenge, error) {
	return attest.Challenge{}, errDown
}

// link is a NATS connection in memory.
type link struct {
	*lyingHub
	cert      *x509.Certificate
	alive     context.Context
	cut       context.CancelCauseFunc
	onCommand func(message.Command)
	onPolicy  func(policy.Signed)
}

func (h *lyingHub) Connect(_ context.Context, _ string, _ identity.AgentID, handshake ports.Handshake) (ports.BrokerLink, error) {
	h.Lock()
	defer h.Unlock()
	if err := h.handshake("connect", cmp.Or(h.down, h.brokerDown), handshake); err != nil {
		return nil, err
	}
	l := &link{lyingHub: h, cert: handshake.Cert}
	l.alive, l.cut = context.WithCancelCause(context.Background())
	return l, nil
}

func (l *link) Alive() context.Context { return l.alive }
func (l *link) Close()                 { l.cut(errDown) }

func (l *link) Listen(onCommand func(message.Command), onPolicy func(policy.Signed)) error {
	l.do(func() { l.onCommand, l.onPolicy, l.link = onCommand, onPolicy, l })
	return nil
}

// Heartbeat asks for few, so that weeks pass quickly.
func (l *link) Heartbeat(_ context.Context, heartbeat message.Heartbeat) (message.HeartbeatReply, error) {
	reply := message.HeartbeatReply{Interval: span.Span(time.Hour)}
	l.do(func() {
		if l.beats = append(l.beats, heartbeat); heartbeat.PolicyVersion != l.version {
			reply.Policy = l.policy
		}
	})
	return reply, nil
}

func (l *link) Report(context.Context, identity.ReportKind, []byte) (ack message.ReportAck, err error) {
	l.do(func() {
		l.calls["report"] = append(l.calls["report"], time.Now())
		if l.loseReply {
			err = errDown
		}
	})
	return message.ReportAck{Stored: true}, err
}

func (l *link) Answer(id message.CommandID, result message.Result) error {
	if l.alive.Err() == nil {
		l.do(func() { l.results[id] = append(l.results[id], result) })
	}
	return context.Cause(l.alive)
}

func (h *lyingHub) live() (l *link) {
	h.do(func() { l = h.link })
	return l
}

// outage makes both ports fail with a cause. With nil they work again.
func (h *lyingHub) outage(cause error) {
	h.do(func() { h.down = cause })
	if l := h.live(); l != nil && cause != nil {
		l.Close()
	}
}
