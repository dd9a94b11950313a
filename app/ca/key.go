package ca

import (
	"context"
	"crypto"
	"errors"
	"io"
	"sync/atomic"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// errCannotSign is all that a host is told. The cause is in the Hub's warnings.
var errCannotSign = fault.Unreachable.Errorf("the Hub cannot sign at the moment").Code(fault.Unavailable).
	Hint("`scout-hub ca status` and the Hub's log give the cause")

var errNoKeyFile = errors.New("this Hub lacks the key file")

// key is a CA's or signer's key on this Hub, which may be missing or failing. It remembers
// how its last use went.
type key struct {
	id       pki.Fingerprint
	public   crypto.PublicKey
	failures *atomic.Int64

	opened  atomic.Pointer[ports.Key]
	trouble atomic.Pointer[error]
}

func (k *key) Public() crypto.PublicKey { return k.public }

func (k *key) Sign(random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	opened := k.opened.Load()
	if opened == nil {
		k.failures.Add(1)
		return nil, errCannotSign
	}
	signature, err := (*opened).Sign(random, digest, opts)
	if err != nil {
		k.note(err)
		return nil, errCannotSign
	}
	return signature, nil
}

func (k *key) held() bool  { return k.opened.Load() != nil }
func (k *key) works() bool { return k.held() && k.fault() == nil }

func (k *key) fault() error {
	if trouble := k.trouble.Load(); trouble != nil {
		return *trouble
	}
	return nil
}

func (k *key) note(err error) {
	if err == nil {
		k.trouble.Store(nil)
		return
	}
	if !errors.Is(err, errNoKeyFile) {
		k.failures.Add(1)
	}
	k.trouble.Store(&err)
}

// check makes and verifies a signature. A key that was in trouble is first read again from the
// ring, where the operator may have put it right.
func (k *key) check(ctx context.Context, keys ports.Keys, ring ports.KeyRing) {
	var err error
	if !k.works() {
		err = k.open(ctx, keys, ring)
	}
	if err == nil {
		_, err = pki.NewRequest("check", *k.opened.Load())
	}
	if ctx.Err() == nil {
		k.note(err)
	}
}

func (k *key) open(ctx context.Context, keys ports.Keys, ring ports.KeyRing) error {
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
	k.opened.Store(&opened)
	return nil
}

// keyFile is where a data directory keeps a key.
func keyFile(id pki.Fingerprint) string { return "keys/" + id.Hex() + ".key" }

// signed reports whether something was signed. If the key itself reported no error, its
// signature was bad, and that is the key's trouble too.
func (k *key) signed(err error) bool {
	if err != nil && !errors.Is(err, errCannotSign) {
		k.note(err)
	}
	return err == nil
}
