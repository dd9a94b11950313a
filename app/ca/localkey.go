package ca

import (
	"context"
	"crypto"
	"errors"
	"io"
	"sync/atomic"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

var (
	// errCannotSign is all that a host is told. The cause is in the Hub's warnings.
	errCannotSign = fault.Unreachable.Errorf("the Hub cannot sign at the moment").Code(fault.Unavailable).
			Hint("`scout-hub ca status` and the Hub's log give the cause")
	errNoKeyFile = errors.New("this Hub lacks the key file")
)

// localKey is the private side of a signing key on this Hub. It may be missing or failing.
type localKey struct {
	id       pki.Fingerprint
	public   crypto.PublicKey
	failures *atomic.Int64
	queues   *signQueues

	opened atomic.Pointer[openedKey]
	err    atomic.Pointer[error]
	// fileGone is set while a key that works has no file, so that a restart would fail.
	fileGone atomic.Bool
	// addresses is this Hub's address list, if this key is a policy signer and has signed it.
	addresses atomic.Pointer[policy.SignedAddresses]
}

// openedKey is a key with its store's queue.
type openedKey struct {
	ports.Key
	queue *signQueue
}

func (k *localKey) Public() crypto.PublicKey { return k.public }

func (k *localKey) Sign(random io.Reader, digest []byte, opts crypto.SignerOpts) (signature []byte, err error) {
	opened := k.opened.Load()
	if opened == nil {
		k.failures.Add(1)
		return nil, errCannotSign
	}
	err = opened.queue.do(issuing, maxSignWait, func() (err error) {
		if signature, err = opened.Sign(random, digest, opts); err != nil {
			k.setError(err)
			return errCannotSign
		}
		return nil
	})
	return signature, err
}

// signForAnyone lends an open key to a request that anyone can make, once no issuing waits for its store.
func (k *localKey) signForAnyone(sign func(crypto.Signer) error) error {
	opened := k.opened.Load()
	return opened.queue.do(public, publicTimeout, func() error {
		if !k.signed(sign(opened.Key)) {
			return errCannotSign
		}
		return nil
	})
}

func (k *localKey) isOpen() bool { return k.opened.Load() != nil }
func (k *localKey) works() bool  { return k.isOpen() && k.lastError() == nil }

func (k *localKey) lastError() error {
	if err := k.err.Load(); err != nil {
		return *err
	}
	return nil
}

func (k *localKey) setError(err error) {
	if err != nil && !errors.Is(err, errNoKeyFile) {
		k.failures.Add(1)
	}
	k.err.Store(&err)
}

// signed reports whether err is nil. Sign has already recorded its own errors. Any other
// error means that the signature was bad, which also counts against the key.
func (k *localKey) signed(err error) bool {
	if err != nil && !errors.Is(err, errCannotSign) {
		k.setError(err)
	}
	return err == nil
}

// check makes and verifies a signature. It first opens a failing key again, since the operator may have fixed its file.
// It passes the queue, so that its outcome depends on the key alone.
func (k *localKey) check(ctx context.Context, keys ports.Keys, ring ports.KeyRing) {
	var err error
	if !k.works() {
		err = k.open(ctx, keys, ring)
	}
	if err == nil {
		_, err = pki.NewRequest("check", k.opened.Load().Key)
	}
	if ctx.Err() == nil {
		k.setError(err)
	}
	_, err = ring.Load(k.id)
	k.fileGone.Store(k.works() && errors.Is(err, ports.ErrNotFound))
}

func (k *localKey) open(ctx context.Context, keys ports.Keys, ring ports.KeyRing) error {
	ref, err := ring.Load(k.id)
	if errors.Is(err, ports.ErrNotFound) {
		return fault.LocalState.Errorf("%w %s", errNoKeyFile, keyFile(k.id)).
			Hint("copy that file into the data directory, from a Hub that has it")
	} else if err != nil {
		return err
	}
	opened, err := keys.Open(ctx, ref)
	if err != nil {
		return err
	}
	if !pki.SameKey(opened.Public(), k.public) {
		return fault.LocalState.Errorf("%s holds another key than the database names", keyFile(k.id)).
			Hint("copy that file again, from a Hub that has it")
	}
	location, err := keys.Locate(ref)
	if err != nil {
		return err
	}
	k.opened.Store(&openedKey{opened, k.queues.of(location.Store)})
	return nil
}

// keyFile is where a data directory keeps a key.
func keyFile(id pki.Fingerprint) string { return "keys/" + id.Hex() + ".key" }
