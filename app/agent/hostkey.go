package agent

import (
	"context"
	"crypto"
	"crypto/x509"
	"io"
	"sync"
	"sync/atomic"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// keyMonitor sees the outcome of each use of a host's keys. After a token has rejected the PIN it
// allows no more, because each try brings the token closer to locking.
type keyMonitor struct {
	pinAccepted context.Context // ends with the rejection as its cause
	rejectPIN   context.CancelCauseFunc
	onUse       func(error)
}

func newKeyMonitor(onUse func(error)) *keyMonitor {
	accepted, reject := context.WithCancelCause(context.Background())
	return &keyMonitor{accepted, reject, onUse}
}

func (m *keyMonitor) observe(err error) error {
	m.stopOnRejectedPIN(err)
	m.onUse(err)
	return err
}

func (m *keyMonitor) stopOnRejectedPIN(err error) {
	if isPINRejected(err) {
		m.rejectPIN(err)
	}
}

func isPINRejected(err error) bool { return fault.CodeOf(err) == fault.PINRejected }

var errKeyReplaced = fault.KeyStore.Errorf("a rotation has just replaced it").Hint("try again")

// hostKey is the identity's key. It is opened when first needed, since its device may be
// unavailable at start.
type hostKey struct {
	cfg     *Config
	monitor *keyMonitor
	ref     ports.KeyRef
	cert    *x509.Certificate
	// replaced ends the key's use. A dial can outlast a rotation, and the Hub would take its retired certificate for a clone's.
	replaced atomic.Bool

	mu     sync.Mutex // one use at a time, so that a wrong PIN is tried once
	opened ports.Key
}

func newHostKey(cfg *Config, stored ports.HostIdentity, monitor *keyMonitor) *hostKey {
	return &hostKey{cfg: cfg, monitor: monitor, ref: stored.Key, cert: stored.Cert}
}

// checkFile makes those checks of agent.key that need no device.
func (k *hostKey) checkFile(ctx context.Context) error {
	switch location, err := k.cfg.Keys.Locate(k.ref); {
	case k.ref == nil:
		return fault.LocalState.Errorf("%s is missing", k.cfg.file("agent.key")).Hint(reEnroll)
	case err != nil:
		return fault.LocalState.Errorf("%s is damaged: %w", k.cfg.file("agent.key"), err).Hint(reEnroll)
	case location.Kind == ports.FileKey:
		return k.load(ctx)
	}
	return nil
}

func (k *hostKey) open(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := context.Cause(k.monitor.pinAccepted); err != nil || k.opened != nil {
		return err
	}
	return k.monitor.observe(k.load(ctx))
}

func (k *hostKey) load(ctx context.Context) error {
	key, err := k.cfg.Keys.Open(ctx, k.ref)
	if err != nil {
		return err
	}
	if !pki.SameKey(key.Public(), k.cert.PublicKey) {
		return fault.LocalState.Errorf("%s is not the key of %s", k.cfg.file("agent.key"), k.cfg.file("agent.crt")).Hint(reEnroll)
	}
	k.opened = key
	return nil
}

// Public implements crypto.Signer.
func (k *hostKey) Public() crypto.PublicKey { return k.cert.PublicKey }

// Sign implements crypto.Signer, once open has succeeded.
func (k *hostKey) Sign(random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := context.Cause(k.monitor.pinAccepted); err != nil {
		return nil, err
	}
	if k.replaced.Load() {
		return nil, errKeyReplaced
	}
	signature, err := k.opened.Sign(random, digest, opts)
	return signature, k.monitor.observe(err)
}
