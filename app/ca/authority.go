// Package ca is the Hub's authority: its CAs and its policy signer, from their deployment to
// their replacement. It keeps everything that they sign current, and answers from memory, so
// that no handshake waits for a database or a device.
package ca

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// Store is what the authority needs of the database.
type Store interface {
	ports.Documents
	ports.Revocations
	ports.Nodes
	ports.Registry
}

// Config is what an Authority runs on. All but Hosts is required.
type Config struct {
	Store Store
	Keys  ports.Keys
	Ring  ports.KeyRing
	// Node gives this Hub's ID and Name.
	Node ports.Node
	// Hosts, if any, replace the deployment's for this process.
	Hosts []string
	// PKIURL gives the PKI port's public address, without a trailing slash.
	PKIURL func(firstHost string) string
	Now    func() time.Time
}

// Authority is one Hub's use of the deployment's CAs and signer.
type Authority struct {
	config    Config
	hosts     []string
	pkiURL    string
	record    *state.Document[record]
	policy    *state.Document[policyRecord]
	crlNumber *state.Document[crlRecord]
	responder *responder
	failures  atomic.Int64

	// publishing is never held across I/O or a signature.
	publishing sync.Mutex
	view       atomic.Pointer[view]
	listeners  []func(policy.Signed)

	renewing  sync.Mutex
	signedAt  time.Time // when this Hub last renewed the policy
	announced ports.Node
	logged    []message.Warning
}

// Open takes up a deployment, signs its policy again and makes this Hub's certificates. It
// refuses if a key in use is missing, and wraps ports.ErrNotFound if there is no deployment.
func Open(ctx context.Context, config Config) (*Authority, error) {
	a := &Authority{config: config, responder: newResponder()}
	if err := a.openDocuments(ctx); err != nil {
		return nil, err
	}
	hosts := config.Hosts
	if len(hosts) == 0 {
		hosts = a.record.Get().Hosts
	}
	var err error
	if a.hosts, err = ParseHosts(hosts); err != nil {
		return nil, err
	}
	a.pkiURL = config.PKIURL(a.hosts[0])
	a.view.Store(&view{})
	v := a.publish()
	a.checkKeys(ctx, v.keys)
	if err := v.checkStartable(); err != nil {
		return nil, err
	}
	if err := a.renewPolicy(ctx, func(policyRecord) bool { return true }); err != nil {
		return nil, err
	}
	if err := a.Refresh(ctx); err != nil {
		return nil, err
	}
	if own := v.current.leaf.Load(); own != nil {
		if err := v.current.Chain.CheckNames(own.bare.Leaf); err != nil {
			return nil, err
		}
	}
	return a, nil
}

func (a *Authority) openDocuments(ctx context.Context) (err error) {
	if a.record, err = openRecord(ctx, a.config.Store); errors.Is(err, ports.ErrNotFound) {
		return fault.LocalState.Errorf("the deployment was %w", err).Hint("make one with `scout-hub init`, or `scout-hub serve --setup`")
	} else if err != nil {
		return err
	}
	if a.policy, err = openDocument[policyRecord](ctx, a.config.Store, policyDocument); err != nil {
		return err
	}
	a.crlNumber, err = openDocument[crlRecord](ctx, a.config.Store, crlDocument)
	return err
}

// checkStartable names every key in use that this Hub cannot sign with.
func (v *view) checkStartable() error {
	var errs []error
	for _, h := range slices.Concat(v.CAs, v.Signers) {
		if k := v.key(h.keyID()); k != nil && h.Stage != Prepared && k.fault() != nil {
			errs = append(errs, fmt.Errorf("cannot sign as the %s %s: %w", h.Stage, h, k.fault()))
		}
	}
	return errors.Join(errs...)
}

// Hosts are the names and addresses in this Hub's certificates.
func (a *Authority) Hosts() []string { return a.hosts }

// TrustDomain is the deployment's.
func (a *Authority) TrustDomain() spiffeid.TrustDomain { return a.view.Load().TrustDomain }

// Secret is the deployment's.
func (a *Authority) Secret() []byte { return a.view.Load().Secret }

// Issuer is the named CA if it is held and not retired, and otherwise the current one.
func (a *Authority) Issuer(named pki.Fingerprint) pki.Issuer {
	return a.view.Load().answering(named).Issuer
}

// Accepted are the CAs that are not retired.
func (a *Authority) Accepted() []*x509.Certificate { return a.view.Load().accepted }

// Pins are those of the current CA and signer.
func (a *Authority) Pins() policy.Pins {
	v := a.view.Load()
	return policy.Pins{CA: v.current.pin, Signer: v.signer.id}
}

// Successions lead from every earlier CA and signer to the current ones, in order.
func (a *Authority) Successions() []policy.Succession { return a.view.Load().Successions }

// Policy is the current signer's latest policy, with that signer's key.
func (a *Authority) Policy() message.SignedPolicy { return a.view.Load().policy.SignedPolicy }

// PolicyVersion is the version of Policy.
func (a *Authority) PolicyVersion() int64 { return a.view.Load().policy.content.Version }

// OnPolicy has a function called, in order, with each policy that this Hub takes up from now on,
// whichever Hub signed it. The function must not block.
func (a *Authority) OnPolicy(listener func(policy.Signed)) {
	a.publishing.Lock()
	defer a.publishing.Unlock()
	a.listeners = append(a.listeners, listener)
}
