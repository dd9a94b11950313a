package agent

import (
	"cmp"
	"context"
	"crypto/x509"
	"sync/atomic"

	"cyphers.example/scout/domain/endpoint"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// hubConn is a connection to the enrollment port of a Hub that has matched the pin.
type hubConn struct {
	ports.EnrollClient
	cfg *Config
	url string
	// untried are the URLs after url, and addresses is the list that the Hub offered.
	untried   []string
	addresses policy.SignedAddresses
	// as is the identity that is presented, or nil.
	as *verifiedIdentity
	// state is the caller's, with the Hub's brokers, its successions and the pins that they lead to.
	state ports.HostState
	// policyVersion is the Hub's, or 0 if it names none.
	policyVersion int64
	// assignments is the version of the receipt that the Hub expects this host to hold.
	assignments int64
	// hostTrust is the version of the Hub's bundle and CRLs for the export, or 0 if it has none to give.
	hostTrust int64
	// workloadRules is the version of the Hub's rules, or 0 if it has none.
	workloadRules int64
	// chain is from the last dial's handshakes, never from a reply.
	chain *servedChain
}

// servedChain is the pinned CA with its issuers. Anyone can show the Hub's certificate with issuers of their own
// making, and fail the handshake only afterwards. So the chain of a server that has answered comes first.
type servedChain struct{ shown, proved atomic.Pointer[pki.Chain] }

// Load returns nil if no server has matched the pin.
func (s *servedChain) Load() *pki.Chain { return cmp.Or(s.proved.Load(), s.shown.Load()) }

func (s *servedChain) answered(served []*x509.Certificate) {
	if s.proved.Load() == nil {
		s.proved.Store(new(pki.BuildChain(s.shown.Load().CA(), served[1:])))
	}
}

// dialHub dials under the state's CA pin, and follows the Hub's successions.
func dialHub(ctx context.Context, cfg *Config, state ports.HostState, as *verifiedIdentity) (*hubConn, error) {
	url, err := cfg.hubURL(state)
	if err == nil && as != nil {
		err = as.key.open(ctx)
	}
	if err != nil {
		return nil, err
	}
	c := &hubConn{cfg: cfg, as: as, state: state}
	var course policy.Progress
	info, err := c.dialAny(ctx, cfg.addresses.urls(url, state))
	if err == nil {
		course, err = state.Follow(state.Successions, info.Successions)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	c.state.Pins, c.state.Successions, c.state.Brokers = course.Pins, course.Successions, brokersIn(info, state.Brokers)
	c.addresses, c.hostTrust = info.Addresses, info.HostTrust
	c.policyVersion, c.assignments, c.workloadRules = info.PolicyVersion, info.Assignments, info.WorkloadRules
	return c, nil
}

// dialHubAs dials with an identity and its stored pins.
func dialHubAs(ctx context.Context, cfg *Config, id *verifiedIdentity) (*hubConn, error) {
	state := id.State
	state.Pins = policy.Pins{CA: id.Chain.Pin(), Signer: cmp.Or(state.Signer, cfg.Pins.Signer)}
	return dialHub(ctx, cfg, state, id)
}

func (c *hubConn) dial(ctx context.Context) (message.HubInfo, error) {
	pin, seen := c.state.CA, new(servedChain)
	c.chain = seen
	handshake := ports.Handshake{Pin: pin, Answered: seen.answered, Verify: func(served []*x509.Certificate, _ []byte) error {
		chain, err := pki.HubChain(served, pin, c.cfg.Now())
		if err == nil {
			seen.shown.Store(&chain)
		}
		return err
	}}
	if c.as != nil {
		handshake.Cert, handshake.Key = c.as.Cert, c.as.key
	}
	c.EnrollClient = c.cfg.Hub.Dial(c.url, handshake)
	return c.Info(ctx)
}

// brokersIn returns the usable brokers that the Hub names, or else the stored ones.
func brokersIn(info message.HubInfo, stored []string) (brokers []string) {
	for _, text := range info.Brokers {
		if url, err := endpoint.NATS.Parse(text); err == nil {
			brokers = append(brokers, url)
		}
	}
	if brokers == nil {
		return stored
	}
	return brokers
}

// hasNewCA reports whether the successions lead to another CA than this connection uses.
func (c *hubConn) hasNewCA() bool { return c.chain.Load().Pin() != c.state.CA }

// moveToNewCA dials again under that CA, if there is one.
func (c *hubConn) moveToNewCA(ctx context.Context) (err error) {
	if c.hasNewCA() {
		c.Close()
		_, err = c.dial(ctx)
	}
	return err
}

// outdatedBy reports whether id has a certificate, signer or succession that arrived after this
// connection was made. Storing the connection's state would undo that.
func (c *hubConn) outdatedBy(id *verifiedIdentity) bool {
	return id.Cert != c.as.Cert || len(id.State.Successions) > len(c.state.Successions) ||
		id.State.Signer != c.as.State.Signer && id.State.Signer != c.state.Signer
}
