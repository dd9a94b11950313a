package histories

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

var errLost = fault.Unreachable.Errorf("lost on the way")

// latecomer is a request that its sender has given up on. The Hub's time limits end it within a minute.
type latecomer struct {
	sent    time.Time
	deliver func()
}

// deliverLate lets each request on its way arrive, with some chance.
func (w *world) deliverLate(p float64) {
	waiting := w.inFlight
	w.inFlight = nil
	for _, late := range waiting {
		switch {
		case w.now().Sub(late.sent) >= overlap:
		case w.chance(p):
			w.reach("a late request")
			late.deliver()
		default:
			w.inFlight = append(w.inFlight, late)
		}
	}
}

// carry takes a request to the Hub and its reply back, or does not.
func carry[Reply any](w *world, what string, from caller, serve func() (Reply, error)) (Reply, error) {
	var nothing Reply
	deliver := func(how string) (Reply, error) {
		reply, err := serve()
		if from.cert == nil {
			w.note("    %s%s: %v", what, how, err)
		} else {
			w.note("    %s with #%d%s: %v", what, from.cert.number, how, err)
		}
		return reply, err
	}
	later := func() { w.inFlight = append(w.inFlight, latecomer{w.now(), func() { _, _ = deliver(", late") }}) }
	if from.host != nil && from.host.killed() {
		return nothing, errLost
	}
	w.deliverLate(0.1)
	if from.host == nil || !w.chance(w.flakiness) {
		return deliver("")
	}
	switch w.dice.IntN(8) {
	case 0:
		w.note("    %s is lost", what)
		w.reach("a lost request")
	case 1, 2:
		w.note("    %s is held up", what)
		later()
	case 3, 4, 5:
		w.reach("a lost reply")
		_, _ = deliver(", reply lost")
	case 6:
		w.reach("a repeated request")
		later()
		return deliver(", to be repeated")
	case 7:
		w.reach("a database outage")
		w.hub.setOutage(pick(w, readsFail, writesFail))
		defer w.hub.setOutage(none)
		return deliver(", database unavailable")
	}
	return nothing, errLost
}

func (from caller) peer() enrollment.Peer {
	peer := enrollment.Peer{Pin: from.pin}
	if from.cert != nil {
		peer.Certificate = from.cert.Certificate
	}
	return peer
}

func (w *world) askInfo(from caller) (message.HubInfo, error) {
	return carry(w, "info", from, func() (message.HubInfo, error) {
		info, err := w.hub.Enrollment.Describe(w.ctx, from.peer())
		w.witnessVerdict(from, grace, err)
		return info, err
	})
}

func (w *world) askCertificate(from caller, request message.EnrollRequest) (message.EnrollReply, error) {
	return carry(w, "enroll", from, func() (message.EnrollReply, error) {
		reply, err := w.hub.Enrollment.Enroll(w.ctx, from.peer(), request)
		if err == nil {
			w.witnessReply(from, request, reply)
		} else if fault.CodeOf(err) == fault.TooManyCertificates {
			csr, err := x509.ParseCertificateRequest(der(request.CSR))
			w.must(err)
			w.witnessSlowed(from, token(request.Token), publicKey(csr.RawSubjectPublicKeyInfo))
		}
		return reply, err
	})
}

func (w *world) askConnection(from caller, served pki.Serial) (*link, error) {
	return carry(w, "NATS", from, func() (*link, error) {
		l := &link{w: w, cert: from.cert}
		l.alive, l.end = context.WithCancelCause(w.ctx)
		_, err := w.hub.Fleet.AdmitScout(w.ctx, fleet.IncomingConn{Connection: l, Served: served}, from.cert.Certificate)
		if w.witnessVerdict(from, 0, err); err == nil {
			w.hub.links = append(slices.DeleteFunc(w.hub.links, func(old *link) bool { return !old.Open() }), l)
		}
		return l, err
	})
}

// line is a host's connection to the enrollment port.
type line struct {
	host      *simulatedHost
	handshake ports.Handshake
	shaken    bool
}

// Dial implements ports.HubDialer.
func (h *simulatedHost) Dial(_ string, handshake ports.Handshake) ports.EnrollClient {
	return &line{host: h, handshake: handshake}
}

// shakeHands has a key in a chip sign, since that can fail.
func (h *simulatedHost) shakeHands(handshake ports.Handshake) (pki.Serial, error) {
	served, err := h.w.hub.handshake(handshake)
	if err == nil && handshake.Cert != nil && h.settings.RecoverByChip {
		_, err = handshake.Key.Sign(rand.Reader, make([]byte, crypto.SHA384.Size()), crypto.SHA384)
	}
	return served, err
}

func (h *simulatedHost) caller(handshake ports.Handshake) caller {
	if handshake.Cert != nil && !pki.SameKey(handshake.Key.Public(), handshake.Cert.PublicKey) {
		h.w.fail("a certificate was presented without its key")
	}
	return caller{cert: h.w.certificateOf(handshake.Cert), pin: handshake.Pin, host: h}
}

func over[Reply any](l *line, ask func(*world, caller) (Reply, error)) (reply Reply, err error) {
	w := l.host.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if !l.shaken {
		if _, err := l.host.shakeHands(l.handshake); err != nil {
			w.note("    handshake: %v", err)
			return reply, err
		}
	}
	reply, err = ask(w, l.host.caller(l.handshake))
	l.shaken = !errors.Is(err, errLost)
	return reply, err
}

func (l *line) Close() { l.shaken = false }

func (l *line) Info(context.Context) (message.HubInfo, error) { return over(l, (*world).askInfo) }

func (l *line) Enroll(_ context.Context, request message.EnrollRequest) (message.EnrollReply, error) {
	return over(l, func(w *world, from caller) (message.EnrollReply, error) {
		csr, err := x509.ParseCertificateRequest(der(request.CSR))
		w.must(err)
		l.host.keysSent = append(l.host.keysSent, publicKey(csr.RawSubjectPublicKeyInfo))
		return w.askCertificate(from, request)
	})
}

func (l *line) Policy(context.Context) (message.SignedPolicy, error) {
	return over(l, func(w *world, from caller) (message.SignedPolicy, error) {
		return carry(w, "policy", from, func() (message.SignedPolicy, error) {
			signed, err := w.hub.Enrollment.Policy(w.ctx, from.peer())
			w.witnessVerdict(from, grace, err)
			return signed, err
		})
	})
}

// link is both ends of a NATS connection.
type link struct {
	ports.BrokerLink // no history has commands or reports
	w                *world
	cert             *certificate
	alive            context.Context
	end              context.CancelCauseFunc
	heard            bool
}

// Connect implements ports.BrokerDialer.
func (h *simulatedHost) Connect(_ context.Context, _ string, _ identity.AgentID, handshake ports.Handshake) (ports.BrokerLink, error) {
	h.w.mu.Lock()
	defer h.w.mu.Unlock()
	served, err := h.shakeHands(handshake)
	if err != nil {
		h.w.note("    NATS handshake: %v", err)
		return nil, err
	}
	return h.w.askConnection(h.caller(handshake), served)
}

func (l *link) Open() bool             { return l.alive.Err() == nil }
func (l *link) Cut()                   { l.end(errLost) }
func (l *link) Close()                 { l.Cut() }
func (l *link) Alive() context.Context { return l.alive }

func (*link) Listen(func(message.Command), func(policy.Signed)) error { return nil }

func (l *link) Heartbeat(_ context.Context, heartbeat message.Heartbeat) (message.HeartbeatReply, error) {
	l.w.mu.Lock()
	defer l.w.mu.Unlock()
	body, err := json.Marshal(heartbeat)
	if err != nil || !l.Open() {
		return message.HeartbeatReply{}, errLost
	}
	agent := identity.AgentID(l.cert.agent())
	l.w.hub.Fleet.DetectClones(agent, body)
	var reply message.HeartbeatReply
	reply, l.heard = l.w.hub.Fleet.Heartbeat(agent, body)
	return reply, nil
}
