package agent

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
)

const crlLimit = 5 * time.Second

// peer is what a broker's handshake showed. It is kept, so that a later policy can judge it too.
type peer struct {
	uri     spiffeid.ID
	verdict pki.Verdict
	// doubt says why the verdict is Undetermined.
	doubt error
}

// verifyBroker checks the pin, then the policy's rule, then revocation.
func (a *Agent) verifyBroker(ctx context.Context, h *held, served []*x509.Certificate, staple []byte) (peer, error) {
	now, ca, rule := a.cfg.Now(), h.Chain.CA(), h.rule()
	if err := pki.VerifyHub(served, h.Chain.Pin(), now); err != nil {
		return peer{}, err
	}
	leaf := served[0]
	p := peer{uri: identity.URIOf(leaf), verdict: pki.JudgeStaple(staple, leaf, ca, now)}
	if p.verdict == pki.Undetermined {
		p.doubt = errors.New("it sent no staple that counts")
		if rule.Accepts(p.uri) && rule.RevocationCheck != policy.NoCheck {
			p.verdict, p.doubt = a.askCRL(ctx, leaf, ca)
		}
	}
	return p, p.judge(rule)
}

func (a *Agent) askCRL(ctx context.Context, leaf, ca *x509.Certificate) (pki.Verdict, error) {
	if cached := a.crl.Load(); cached != nil {
		if verdict := cached.Judge(leaf, ca, a.cfg.Now()); verdict != pki.Undetermined {
			return verdict, nil
		}
	}
	if len(leaf.CRLDistributionPoints) == 0 {
		return pki.Undetermined, errors.New("it sent no staple that counts, and names no CRL")
	}
	ctx, cancel := context.WithTimeout(ctx, crlLimit)
	defer cancel()
	var crl pki.CRL
	der, err := a.cfg.CRLs.FetchCRL(ctx, leaf.CRLDistributionPoints[0])
	if err == nil {
		crl, err = pki.ParseCRL(der, ca)
	}
	if err != nil {
		return pki.Undetermined, fmt.Errorf("it sent no staple that counts, and there is no CRL: %w", err)
	}
	a.crl.Store(&crl)
	if verdict := crl.Judge(leaf, ca, a.cfg.Now()); verdict != pki.Undetermined {
		return verdict, nil
	}
	return pki.Undetermined, errors.New("it sent no staple that counts, and the CRL is not current by this host's clock")
}

func (p peer) judge(rule policy.Rule) error {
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

// caveat is the warning that goes with a peer which soft-fail has let in.
func (p peer) caveat(rule policy.Rule) error {
	if rule.RevocationCheck == policy.SoftFail && p.verdict == pki.Undetermined {
		return p.undetermined()
	}
	return nil
}

func (p peer) undetermined() error {
	return fault.Trust.Errorf("cannot tell whether the Hub's certificate is revoked: %w", p.doubt).
		Hint("see the Hub's log for signing failures; check this host's clock, and that it can reach the Hub's PKI port")
}
