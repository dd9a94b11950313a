package agent

import (
	"context"
	"crypto/x509"
	"errors"
	"math/rand/v2"
	"sync/atomic"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

var errNoBroker = fault.Unreachable.Errorf("the Hub has named no broker").Hint("set the Hub's --public-nats-url, or Scout's --nats-url")

// brokerDialer connects to the brokers that the pin and the policy accept.
type brokerDialer struct {
	cfg      *Config
	crl      atomic.Pointer[pki.CRL]     // the last one fetched
	download atomic.Pointer[crlDownload] // nil unless one is running
}

// brokerConn is one connection to a broker.
type brokerConn struct {
	ports.BrokerLink
	url  string
	cert *x509.Certificate
	peer peer
}

// peer is what a broker's handshake showed. It is kept, so that a later policy applies to it too.
type peer struct {
	uri     spiffeid.ID
	verdict pki.Verdict
	// reason says why the verdict is Undetermined.
	reason error
}

// dialAny tries each broker once, in a random order that spreads a fleet over them.
func (b *brokerDialer) dialAny(ctx context.Context, id *verifiedIdentity) (_ *brokerConn, err error) {
	if err := id.permitsNATS(b.cfg.Now()); err != nil {
		return nil, err
	}
	if err := id.key.open(ctx); err != nil {
		return nil, err
	}
	urls := b.cfg.brokerURLs(id.State.Brokers)
	err = errNoBroker
	for _, i := range rand.Perm(len(urls)) {
		conn := &brokerConn{url: urls[i], cert: id.Cert}
		conn.BrokerLink, err = b.dial(ctx, id, conn.url, func(served []*x509.Certificate, staple []byte) (err error) {
			conn.peer, err = b.verify(ctx, id, served, staple)
			return err
		})
		if err == nil {
			return conn, nil
		}
	}
	return nil, err
}

func (b *brokerDialer) dial(ctx context.Context, id *verifiedIdentity, url string, verify func([]*x509.Certificate, []byte) error) (ports.BrokerLink, error) {
	return b.cfg.Broker.Connect(ctx, url, id.State.AgentID, ports.Handshake{Pin: id.Chain.Pin(), Cert: id.Cert, Key: id.key, Verify: verify})
}

// verify checks the pin, then the policy's rule, then revocation.
func (b *brokerDialer) verify(ctx context.Context, id *verifiedIdentity, served []*x509.Certificate, staple []byte) (peer, error) {
	now, ca, rule := b.cfg.Now(), id.Chain.CA(), id.rule()
	if err := pki.VerifyHub(served, id.Chain.Pin(), now); err != nil {
		return peer{}, err
	}
	leaf := served[0]
	p := peer{uri: identity.URIOf(leaf), verdict: pki.StapleVerdict(staple, leaf, ca, now)}
	if p.verdict == pki.Undetermined {
		p.reason = errors.New("it sent no valid staple")
		if rule.Accepts(p.uri) && rule.RevocationCheck != policy.NoCheck {
			p.verdict, p.reason = b.askCRL(ctx, leaf, ca)
		}
	}
	return p, p.check(rule)
}

func (p peer) check(rule policy.Rule) error {
	switch {
	case !rule.Accepts(p.uri):
		return fault.Trust.Errorf("the policy does not accept %s", p.uri).Hint("see `scout-hub policy show`")
	case rule.RevocationCheck.Allows(p.verdict):
		return nil
	case p.verdict == pki.Revoked:
		return fault.Trust.Errorf("its certificate has been revoked").Hint("a real Hub replaces a revoked certificate by itself: check who answers at this address")
	}
	return p.undetermined()
}

// warning is set for a peer that only soft-fail accepts.
func (p peer) warning(rule policy.Rule) error {
	if rule.RevocationCheck == policy.SoftFail && p.verdict == pki.Undetermined {
		return p.undetermined()
	}
	return nil
}

func (p peer) undetermined() error {
	return fault.Trust.Errorf("cannot tell whether the Hub's certificate is revoked: %w", p.reason).
		Hint("see the Hub's log for signing failures; check this host's clock, and that it can reach the Hub's PKI port")
}
