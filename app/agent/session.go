package agent

import (
	"cmp"
	"context"
	"crypto/x509"
	"math/rand/v2"
	"sync"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

const (
	defaultHeartbeat = 30 * time.Second
	// answerLimit is how long the Hub has to answer a heartbeat or a report.
	answerLimit = 5 * time.Second
	// steadyAfter is how long a connection must last for the backoff to start afresh.
	steadyAfter = 5 * time.Second
	// rushLasts is how long after losing its connection a Scout expects the whole fleet to be coming back.
	rushLasts = 2 * time.Minute
	// One pause of up to a minute spreads such a fleet out. The few that are turned away again go on from 16 s.
	failuresOnceSpread = 4
)

// session is one connection to a broker.
type session struct {
	ports.BrokerLink
	url  string
	cert *x509.Certificate
	peer peer
}

// stayConnected reconnects for ever.
func (a *Agent) stayConnected(ctx context.Context) {
	var crowd rush
	for failures, spread := 0, false; ; {
		s, err := a.connectOrAsk(ctx, &crowd)
		if err == nil {
			began := time.Now()
			err = a.serve(ctx, s)
			crowd = rush{ends: time.Now().Add(rushLasts)}
			if time.Since(began) >= steadyAfter {
				failures, spread = 0, false
			}
		}
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			failures = 0
			continue
		}
		pause := backoff(failures, maxReconnectPause, err)
		failures++
		if crowd.explains(err) && !spread {
			pause, failures, spread = rand.N(maxReconnectPause), failuresOnceSpread, true
		}
		a.note(NotConnected, err)
		sleep(ctx, pause, a.changed)
	}
}

// rush is what a Scout knows of a crowd at its broker.
type rush struct{ ends, busySince time.Time }

// explains reports whether a broker is there, but has too many to let in. Trying again soon, or
// asking at the other port, would only add to its work. One that stays busy is doubted now and
// then, since the fleet may have been sent elsewhere.
func (r *rush) explains(err error) bool {
	code, now := fault.CodeOf(err), time.Now()
	switch {
	case code != fault.Busy:
		return code == fault.Slow && now.Before(r.ends)
	case r.busySince.IsZero():
		r.busySince = now
	case now.Sub(r.busySince) >= rushLasts:
		r.busySince = now
		return false
	}
	return true
}

// Connect makes one connection to a broker, which the caller closes. The Hub does not take it
// for a running Scout.
func (a *Agent) Connect(ctx context.Context) (ports.BrokerLink, error) {
	s, err := a.connectOrAsk(ctx, &rush{})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// connectOrAsk turns to the enrollment port when NATS fails. The policy does not govern that
// port, so a new policy or list of brokers can always get through.
func (a *Agent) connectOrAsk(ctx context.Context, crowd *rush) (*session, error) {
	a.changed.clear()
	tried := a.held.Load()
	s, err := a.connect(ctx, tried)
	if err == nil || fault.KindOf(err) == fault.KeyStore || crowd.explains(err) || ctx.Err() != nil {
		return s, err
	}
	if !a.health.has(NotConnected) { // shown at once, since asking can take a while
		a.note(NotConnected, err)
	}
	asked := a.inTurn(ctx, func() error { return a.consult(ctx, fault.KindOf(err) == fault.Trust) })
	if h := a.held.Load(); h != tried {
		a.changed.clear()
		return a.connect(ctx, h)
	}
	if fault.KindOf(asked) == fault.Denied { // unlike the broker, that port says why
		return nil, asked
	}
	return nil, fault.KindOf(err).Errorf("%w", err).RetryAfter(fault.RetryAfterOf(asked))
}

// connect tries each broker once, in an order that spreads a fleet over them.
func (a *Agent) connect(ctx context.Context, h *held) (*session, error) {
	if err := h.permitsNATS(a.cfg.Now()); err != nil {
		return nil, err
	}
	if err := h.key.open(ctx); err != nil {
		return nil, err
	}
	urls := a.brokers(h)
	err := noBroker()
	for _, i := range rand.Perm(len(urls)) {
		s := &session{url: urls[i], cert: h.Cert}
		s.BrokerLink, err = a.cfg.Broker.Connect(ctx, s.url, h.State.AgentID, ports.Handshake{
			Pin: h.Chain.Pin(), Cert: h.Cert, Key: h.key,
			Verify: func(served []*x509.Certificate, staple []byte) (err error) {
				s.peer, err = a.verifyBroker(ctx, h, served, staple)
				return err
			},
		})
		if err == nil {
			return s, nil
		}
	}
	return nil, err
}

func noBroker() error {
	return fault.Unreachable.Errorf("the Hub has named no broker").Hint("set the Hub's --public-nats-url, or Scout's --nats-url")
}

func (a *Agent) brokers(h *held) []string {
	if len(a.cfg.Brokers) > 0 {
		return a.cfg.Brokers
	}
	return h.State.Brokers
}

// serve holds a connection until it is lost or no longer allowed. It returns nil when there is
// a new certificate to connect with.
func (a *Agent) serve(ctx context.Context, s *session) error {
	var heart sync.WaitGroup
	beating, stop := context.WithCancel(ctx)
	defer heart.Wait()
	defer s.Close()
	defer stop()
	err := s.Listen(
		func(command message.Command) { a.obey(ctx, command) },
		func(signed policy.Signed) { offer(a.offers, signed) })
	if err != nil {
		return err
	}
	a.note(NotConnected, nil)
	a.hubIsBack()
	a.note(RevocationUnknown, s.peer.caveat(a.held.Load().rule()))
	defer a.health.set(RevocationUnknown, nil)
	a.uplink.set(s)
	defer a.uplink.set(nil)
	a.cfg.Log.Info("connected", "broker", s.url)
	a.resendResults()
	news := make(signal, 1)
	heart.Go(func() { a.beat(beating, s, news) })

	for {
		h := a.held.Load()
		if h.Cert != s.cert {
			return nil
		}
		if err := cmp.Or(h.permitsNATS(a.cfg.Now()), s.peer.judge(h.rule())); err != nil {
			return err
		}
		a.note(RevocationUnknown, s.peer.caveat(h.rule()))
		select {
		case <-a.changed:
			news.raise()
		case <-time.After(glance):
		case <-s.Alive().Done():
			return context.Cause(s.Alive())
		case <-ctx.Done():
			return nil
		}
	}
}

// beat sends a heartbeat at once, at the pace that the Hub asks for, and when there is news.
// An unanswered one is no reason to hang up: the link's own pings find a dead connection.
func (a *Agent) beat(ctx context.Context, s *session, news signal) {
	for interval := defaultHeartbeat; ctx.Err() == nil; {
		status := a.status(a.held.Load())
		call, cancel := context.WithTimeout(ctx, answerLimit)
		reply, err := s.Heartbeat(call, message.Heartbeat{
			Process: a.process, Version: a.cfg.Version, KeyStore: string(status.KeyStore),
			PolicyVersion: status.PolicyVersion, Warnings: status.Warnings,
		})
		cancel()
		switch {
		case err != nil:
			a.cfg.Log.Debug("heartbeat not answered", "error", err)
		case a.held.Load().policy.Version != status.PolicyVersion: // overtaken by a push
		case reply.Policy != "":
			offer(a.offers, reply.Policy)
		default:
			a.note(PolicyRefused, nil) // the Hub's policy is the one held
		}
		if reply.Interval > 0 {
			interval = min(max(reply.Interval.Duration(), 100*time.Millisecond), time.Hour)
		}
		sleep(ctx, interval, news)
	}
}

// uplink holds the live session, for those who wait for one.
type uplink struct {
	mu      sync.Mutex
	session *session
	changed chan struct{}
}

func (u *uplink) set(s *session) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.changed != nil {
		close(u.changed)
	}
	u.session, u.changed = s, nil
}

// get returns the session or nil, and a channel that closes when that changes.
func (u *uplink) get() (*session, <-chan struct{}) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.changed == nil {
		u.changed = make(chan struct{})
	}
	return u.session, u.changed
}
