package agent_test

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/x509"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig/forge"
)

const (
	hubURI   = "spiffe://scout.internal/hub"
	agentURI = "spiffe://scout.internal/agent/default/a1"
)

var domain = spiffeid.RequireTrustDomainFromString("scout.internal")

// hub is a Hub for one agent that can be told to fail or to lie. Like the real one, it repeats
// an answer, spends a token on one key, and retires a certificate once a later one is used.
type hub struct {
	t testing.TB
	sync.Mutex
	root    forge.Holder
	cas     []forge.Holder // the last is current
	leaves  map[pki.Fingerprint]forge.Holder
	signer  *ecdsa.PrivateKey
	info    message.HubInfo
	policy  policy.Signed
	version int64
	life    time.Duration
	skew    time.Duration

	down       error
	refusal    error // of /enroll alone
	loseReply  bool
	tamper     func(*message.EnrollReply, pki.Request)
	brokerDown error

	spentOn  map[lineage.Token]pki.Fingerprint
	answered map[string]*x509.Certificate
	active   *x509.Certificate
	calls    map[string][]time.Time
	link     *link
	beats    []message.Heartbeat
	results  map[message.CommandID][]message.Result
}

func newHub(t testing.TB) *hub {
	h := &hub{
		t: t, root: forge.Root(t, "root"), signer: forge.Key(t), life: 47 * span.Day,
		info:   message.HubInfo{Brokers: []string{"tls://hub.test:4222"}},
		leaves: map[pki.Fingerprint]forge.Holder{}, spentOn: map[lineage.Token]pki.Fingerprint{}, answered: map[string]*x509.Certificate{},
		calls: map[string][]time.Time{}, results: map[message.CommandID][]message.Result{},
	}
	h.addCA()
	h.setRules(ruleOf(policy.NoCheck))
	return h
}

func ruleOf(check policy.RevocationCheck) policy.Rules {
	rules := policy.DefaultRules(domain)
	rules[0].RevocationCheck = check
	return rules
}

func pinOf(ca forge.Holder) pki.Fingerprint { return pki.CertificateFingerprint(ca.Cert) }

func (h *hub) now() time.Time   { return time.Now().Add(h.skew) }
func (h *hub) ca() forge.Holder { return h.cas[len(h.cas)-1] }

func (h *hub) pins() policy.Pins {
	return policy.Pins{CA: pinOf(h.ca()), Signer: pki.KeyFingerprint(h.signer.Public())}
}

func (h *hub) do(change func()) {
	h.Lock()
	defer h.Unlock()
	change()
}

func (h *hub) count(call string) (n int) {
	h.do(func() { n = len(h.calls[call]) })
	return n
}

func (h *hub) addCA() {
	h.cas = append(h.cas, h.root.CA(h.t, "issuing"))
	h.leaves[pinOf(h.ca())] = h.ca().Leaf(h.t, hubURI, x509.ExtKeyUsageServerAuth)
}

func (h *hub) switchCA() {
	old := h.ca()
	h.addCA()
	h.info.Successions = append(h.info.Successions, value(policy.SucceedCA(pinOf(old), pinOf(h.ca()), h.signer))(h.t))
}

func (h *hub) switchSigner() {
	next := forge.Key(h.t)
	h.info.Successions = append(h.info.Successions, value(policy.SucceedSigner(next.Public(), h.signer))(h.t))
	h.signer = next
	for i := range h.cas[1:] {
		h.info.Successions = append(h.info.Successions, value(policy.SucceedCA(pinOf(h.cas[i]), pinOf(h.cas[i+1]), next))(h.t))
	}
	h.setRules(ruleOf(policy.NoCheck))
}

func (h *hub) setRules(rules policy.Rules) {
	next := policy.Next(h.version, domain, rules, h.now())
	h.policy, h.version = value(next.Sign(h.signer))(h.t), next.Version
}

func (h *hub) signedPolicy() message.SignedPolicy {
	return message.SignedPolicy{Policy: h.policy, Signer: string(value(pki.EncodePublicKey(h.signer.Public()))(h.t))}
}

func (h *hub) caFor(pin pki.Fingerprint) forge.Holder {
	if at := slices.IndexFunc(h.cas, func(ca forge.Holder) bool { return pinOf(ca) == pin }); at >= 0 {
		return h.cas[at]
	}
	return h.ca()
}

func (h *hub) served(pin pki.Fingerprint) []*x509.Certificate {
	ca := h.caFor(pin)
	return []*x509.Certificate{h.leaves[pinOf(ca)].Cert, ca.Cert, h.root.Cert}
}

func generation(cert *x509.Certificate) pki.Generation {
	if cert == nil {
		return 0
	}
	return pki.SerialOf(cert).Generation()
}

func (h *hub) admit(cert *x509.Certificate) error {
	switch {
	case cert == nil || cert.Equal(h.active):
	case generation(cert) > generation(h.active):
		h.active = cert
	default:
		return fault.Denied.Errorf("retired").Code(fault.CertificateRetired)
	}
	return nil
}

func (h *hub) issue(ca forge.Holder, profile pki.ScoutProfile) *x509.Certificate {
	profile.URI, profile.Life = cmp.Or(profile.URI, spiffeid.RequireFromString(agentURI)), h.life
	return value(pki.Issuer{Chain: pki.Chain{ca.Cert}, Key: ca.Key}.IssueScout(profile, h.now()))(h.t)
}

func renewal(cert *x509.Certificate) lineage.Token {
	return lineage.ReEnrollmentToken(nil, pki.SerialOf(cert))
}

func (h *hub) enroll(pin pki.Fingerprint, presented *x509.Certificate, request message.EnrollRequest) (none message.EnrollReply, err error) {
	csr := value(pki.ParseRequest([]byte(request.CSR)))(h.t)
	key := pki.KeyFingerprint(csr.Key)
	switch spentOn, spent := h.spentOn[request.Token]; {
	case h.refusal != nil:
		return none, h.refusal
	case presented != nil && request.Token != renewal(presented):
		return none, fault.Denied.Errorf("not this certificate's token").Code(fault.TokenUnknown)
	case presented == nil && spent && spentOn != key:
		return none, fault.Denied.Errorf("spent").Code(fault.TokenSpent)
	}
	h.spentOn[request.Token] = key
	asked := string(request.Token) + key.Hex() + pin.Hex()
	if h.answered[asked] == nil {
		h.answered[asked] = h.issue(h.caFor(pin), pki.ScoutProfile{Name: csr.Name, Key: csr.Key, Generation: generation(h.active) + 1})
		h.calls["issued"] = append(h.calls["issued"], time.Now())
	}
	cert := h.answered[asked]
	reply := message.EnrollReply{
		AgentID: "a1", URI: agentURI, Certificate: string(pki.EncodeCertificates(cert)),
		ReEnrollmentToken: renewal(cert), SignedPolicy: h.signedPolicy(),
	}
	if h.tamper != nil {
		h.tamper(&reply, csr)
	}
	if h.loseReply {
		return none, errDown
	}
	return reply, nil
}

var errDown = fault.Unreachable.Errorf("the Hub is down")

// shake is a handshake in memory.
func (h *hub) shake(call string, down error, handshake ports.Handshake) error {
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
	return h.admit(handshake.Cert)
}

type line struct {
	*hub
	ports.Handshake
}

func (h *hub) Dial(_ string, handshake ports.Handshake) ports.HubLine { return line{h, handshake} }

func (l line) Close() {}

func (l line) Info(context.Context) (info message.HubInfo, err error) {
	l.do(func() { info, err = l.info, l.shake("info", l.down, l.Handshake) })
	return info, err
}

func (l line) Policy(context.Context) (offer message.SignedPolicy, err error) {
	l.do(func() { offer, err = l.signedPolicy(), l.shake("policy", l.down, l.Handshake) })
	return offer, err
}

func (l line) Enroll(_ context.Context, request message.EnrollRequest) (reply message.EnrollReply, err error) {
	l.do(func() {
		if err = l.shake("enroll", l.down, l.Handshake); err == nil {
			reply, err = l.enroll(l.Pin, l.Cert, request)
		}
	})
	return reply, err
}

func (line) Challenge(context.Context, message.AttestRequest) (attest.Challenge, error) {
	return attest.Challenge{}, errDown
}

// link is a NATS connection in memory.
type link struct {
	*hub
	cert      *x509.Certificate
	alive     context.Context
	cut       context.CancelCauseFunc
	onCommand func(message.Command)
	onPolicy  func(policy.Signed)
}

func (h *hub) Connect(_ context.Context, _ string, _ identity.AgentID, handshake ports.Handshake) (ports.BrokerLink, error) {
	h.Lock()
	defer h.Unlock()
	if err := h.shake("connect", cmp.Or(h.down, h.brokerDown), handshake); err != nil {
		return nil, err
	}
	l := &link{hub: h, cert: handshake.Cert}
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

func (h *hub) live() (l *link) {
	h.do(func() { l = h.link })
	return l
}

// outage takes both ports away, or with nil brings them back.
func (h *hub) outage(cause error) {
	h.do(func() { h.down = cause })
	if l := h.live(); l != nil && cause != nil {
		l.Close()
	}
}
