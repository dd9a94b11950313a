package agent

import (
	"context"
	"crypto"
	"crypto/x509"
	"io"
	"sync"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// hostKey is the identity's key. It is opened when first needed, since its device may be away
// at start, and every outcome shows in the health.
type hostKey struct {
	agent *Agent
	ref   ports.KeyRef
	cert  *x509.Certificate

	mu     sync.Mutex
	opened ports.Key
}

// checkFile judges agent.key as far as that needs no device.
func (k *hostKey) checkFile(ctx context.Context) error {
	path := k.agent.file("agent.key")
	if k.ref == nil {
		return fault.LocalState.Errorf("%s is missing", path).Hint(reEnroll)
	}
	home, err := k.agent.cfg.Keys.Locate(k.ref)
	if err != nil {
		return fault.LocalState.Errorf("%s is damaged: %w", path, err).Hint(reEnroll)
	}
	if home.Kind == ports.FileKey {
		return k.load(ctx)
	}
	return nil
}

func (k *hostKey) open(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := context.Cause(k.agent.pinGood); err != nil || k.opened != nil {
		return err
	}
	return k.observe(k.load(ctx))
}

func (k *hostKey) load(ctx context.Context) error {
	key, err := k.agent.cfg.Keys.Open(ctx, k.ref)
	if err != nil {
		return err
	}
	if !pki.SameKey(key.Public(), k.cert.PublicKey) {
		return fault.LocalState.Errorf("%s is not the key of %s", k.agent.file("agent.key"), k.agent.file("agent.crt")).Hint(reEnroll)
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
	if err := context.Cause(k.agent.pinGood); err != nil {
		return nil, err
	}
	signature, err := k.opened.Sign(random, digest, opts)
	return signature, k.observe(err)
}

func (k *hostKey) observe(err error) error {
	k.agent.note(KeyStoreFailed, err)
	if !k.agent.stopOnRejectedPIN(err) && err != nil {
		k.agent.wake.raise() // only another try shows when the device is back
	}
	return err
}

// stopOnRejectedPIN ends Run: every further try brings the token closer to locking.
func (a *Agent) stopOnRejectedPIN(err error) (stopping bool) {
	if stopping = fault.CodeOf(err) == fault.PINRejected; stopping {
		a.rejectPIN(err)
	}
	return stopping
}
