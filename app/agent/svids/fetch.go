package svids

import (
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
)

// publishWithin is how long a change is kept back while its certificates are fetched, so
// that callers go from the old identity to the new one without a moment of none.
const publishWithin = 1500 * time.Millisecond

var errWithdrawn = errors.New("the host's identities were withdrawn meanwhile")

// fetch is one visit to the Hub.
type fetch struct {
	*Keeper
	hub Hub
	// began is the Keeper's epoch at the start.
	began int
	// partial is the first failure that held up nothing else.
	partial error
}

func (k *Keeper) fetch(ctx context.Context) {
	k.mu.Lock()
	f, wasTold := &fetch{Keeper: k, began: k.epoch}, k.schedule.told
	k.schedule.told = false
	k.mu.Unlock()

	blocking := f.run(ctx)
	if fault.IsRevoked(blocking) {
		k.Withdraw()
		k.cfg.Warn(UpdateFailed, blocking) // it becomes the warning that the host is revoked
	}
	_ = f.edit(func() {
		if ctx.Err() == nil {
			k.cfg.Warn(UpdateFailed, k.reschedule(blocking, f.partial, wasTold))
		}
		k.publish()
	})
}

// blocks reports whether further requests would fail in the same way.
func blocks(err error) bool {
	return fault.IsRevoked(err) || errors.Is(err, errWithdrawn) || errors.Is(err, context.Canceled) ||
		fault.KindOf(err) == fault.Unreachable && fault.CodeOf(err) != fault.TooManyCertificates
}

// edit changes the state, unless all was withdrawn since the fetch began.
func (f *fetch) edit(change func()) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.epoch != f.began {
		return errWithdrawn
	}
	change()
	return nil
}

func (f *fetch) note(err error) { f.partial = cmp.Or(f.partial, err) }

func (f *fetch) run(ctx context.Context) (err error) {
	if f.hub, err = f.cfg.Dial(ctx, true); err != nil {
		return err
	}
	defer f.hub.Close()
	manifest, err := f.hub.WorkloadManifest(ctx)
	if err != nil && fault.CodeOf(err) != fault.NotFound { // an older Hub gives no identities
		return err
	}
	host, _ := f.cfg.Host.Identity()
	if host.Cert == nil {
		return errWithdrawn
	}
	var held int
	err = f.edit(func() {
		f.note(f.apply(manifest, identity.URIOf(host.Cert).TrustDomain()))
		held = len(f.entries)
	})
	if err != nil || held == 0 {
		return err
	}
	publishAt := time.Now().Add(publishWithin)
	defer time.AfterFunc(publishWithin, func() { _ = f.edit(f.publish) }).Stop()
	// Certificates are renewed even if this fails: the Hub may only lack a key that signs a CRL.
	if err := f.updateTrust(ctx, manifest.Versions, host); fault.IsRevoked(err) || errors.Is(err, errWithdrawn) {
		return err
	} else if f.note(err); err != nil && f.anchors() == nil {
		return err
	}
	for _, e := range f.due() {
		if err := f.renew(ctx, e); blocks(err) {
			return err
		}
		if f.overtaken() { // a withdrawal goes before the other certificates
			break
		}
		if time.Now().After(publishAt) {
			_ = f.edit(f.publish)
		}
	}
	return nil
}

func (k *Keeper) anchors() []*x509.Certificate {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.trust.anchors
}

func (k *Keeper) due() []*entry {
	now, uptime := k.cfg.Now(), k.cfg.Uptime()
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(k.entries), func(e *entry) bool { return e.untilDue(now, uptime) > 0 })
}

func (f *fetch) renew(ctx context.Context, e *entry) error {
	chain, key, err := f.request(ctx, e.Identity)
	withdrawn := f.edit(func() {
		if err == nil && e.prefersHeldTo(chain[0], f.cfg.Now()) {
			err = errEarlyOnArrival.RetryAfter(e.hold())
		}
		if err != nil {
			err = fault.KindOf(err).Errorf("cannot get a certificate for the workload %s: %w", e.Name, err)
		}
		switch {
		case err == nil:
			e.install(chain, key, f.cfg.Uptime())
			f.edited = true
			f.cfg.Log.Info("workload certificate installed", "name", e.Name, "serial", pki.SerialOf(chain[0]).String(), "not_after", chain[0].NotAfter)
		case !blocks(err):
			e.failure = err
			e.retry.failed(err, e.retryLimit(), f.cfg.Uptime())
		}
	})
	return cmp.Or(withdrawn, err)
}

func (f *fetch) request(ctx context.Context, id workload.Identity) ([]*x509.Certificate, crypto.Signer, error) {
	key, err := id.KeyType.NewKey()
	if err != nil {
		return nil, nil, err
	}
	csr, err := pki.NewRequest(string(id.Name), key)
	if err != nil {
		return nil, nil, err
	}
	reply, err := f.hub.WorkloadCertificate(ctx, workload.CertificateRequest{Name: id.Name, CSR: string(csr)})
	if err != nil {
		return nil, nil, err
	}
	chain, err := pki.ParseCertificates([]byte(reply.Chain))
	if err != nil || len(chain) == 0 {
		return nil, nil, fault.Protocol.Errorf("the Hub's chain_pem holds no chain").Hint("see the Hub's log")
	}
	if err := id.CheckCertificate(chain, key.Public(), f.anchors()); err != nil {
		return nil, nil, err
	}
	if !f.cfg.Now().Before(chain[0].NotAfter) {
		return nil, nil, errExpiredOnArrival
	}
	return chain, key, nil
}

const clockHint = "check the clock here and on the Hub (`timedatectl`)"

var (
	errExpiredOnArrival = fault.Trust.Errorf("what the Hub has just signed has expired by this host's clock").Hint(clockHint)
	errEarlyOnArrival   = fault.Trust.Errorf("what the Hub has just signed is not valid yet by this host's clock").Hint(clockHint)
)
