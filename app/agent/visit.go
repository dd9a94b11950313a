package agent

import (
	"cmp"
	"context"
	"crypto/x509"
	"sync/atomic"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// visit is a line to the Hub's enrollment port, after a live dial under the pin.
type visit struct {
	ports.HubLine
	url string
	// as is the identity that is presented, or nil.
	as *held
	// state is the one given, with what the Hub said: its brokers, and the successions and the
	// pins that they lead to.
	state ports.HostState
	// chain is from the last verified handshake, never from a reply.
	chain atomic.Pointer[pki.Chain]
}

// visit dials under the state's CA pin, and follows the successions that it finds there.
func (a *Agent) visit(ctx context.Context, state ports.HostState, as *held) (v *visit, err error) {
	v = &visit{as: as, state: state}
	if v.url, err = a.hubURL(state); err != nil {
		return nil, err
	}
	if err := a.dial(ctx, v); err != nil {
		return nil, err
	}
	info, err := v.Info(ctx)
	if err == nil {
		err = v.learn(info)
	}
	if err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

// visitAs is a visit with an identity and its stored pins.
func (a *Agent) visitAs(ctx context.Context, h *held) (*visit, error) {
	state := h.State
	state.Pins = h.pins()
	state.Signer = cmp.Or(state.Signer, a.cfg.Pins.Signer)
	return a.visit(ctx, state, h)
}

// noteVisit puts the outcome of a visit that nobody asked for into the health.
func (a *Agent) noteVisit(err error) {
	if fault.KindOf(err) != fault.KeyStore { // the key has its own warning
		a.note(HubUnavailable, err)
	}
}

func (a *Agent) dial(ctx context.Context, v *visit) error {
	pin := v.state.CA
	handshake := ports.Handshake{Pin: pin, Verify: func(served []*x509.Certificate, _ []byte) error {
		chain, err := pki.HubChain(served, pin, a.cfg.Now())
		if err == nil {
			v.chain.Store(&chain)
		}
		return err
	}}
	if v.as != nil {
		if err := v.as.key.open(ctx); err != nil {
			return err
		}
		handshake.Cert, handshake.Key = v.as.Cert, v.as.key
	}
	v.HubLine = a.cfg.Hub.Dial(v.url, handshake)
	return nil
}

func (v *visit) learn(info message.HubInfo) error {
	course, err := v.state.Follow(v.state.Successions, info.Successions)
	if err != nil {
		return err
	}
	v.state.Pins, v.state.Successions = course.Pins, course.Successions
	if brokers := brokersIn(info); len(brokers) > 0 {
		v.state.Brokers = brokers
	}
	return nil
}

func brokersIn(info message.HubInfo) (brokers []string) {
	for _, text := range info.Brokers {
		if url, err := ParseBrokerURL(text); err == nil {
			brokers = append(brokers, url)
		}
	}
	return brokers
}

// moved reports whether the successions lead to another CA than the line is under.
func (v *visit) moved() bool { return v.chain.Load().Pin() != v.state.CA }

// moveOn dials again under the CA that the successions lead to, if that is another.
func (a *Agent) moveOn(ctx context.Context, v *visit) error {
	if !v.moved() {
		return nil
	}
	v.Close()
	if err := a.dial(ctx, v); err != nil {
		return err
	}
	_, err := v.Info(ctx)
	return err
}

func (a *Agent) hubURL(state ports.HostState) (string, error) {
	url, err := ParseHubURL(cmp.Or(a.cfg.HubURL, state.HubURL))
	if err != nil {
		return "", fault.Usage.Errorf("%s has no usable hub_url", a.file("state.json")).Hint("give the Hub's https:// URL with --hub-url")
	}
	return url, nil
}
