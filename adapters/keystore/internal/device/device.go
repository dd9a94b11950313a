// Package device holds what the hardware stores share: a timeout for calls that cannot be
// interrupted, and a test signature.
package device

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"time"

	"cyphers.example/scout/domain/fault"
)

// Timeout is how long a device gets for one operation, unless its store says otherwise.
const Timeout = 15 * time.Second

// Within runs call, and gives up on it when the limit passes or ctx ends. The call may
// go on for longer, so it must take and release its own locks.
func Within[T any](ctx context.Context, limit time.Duration, name string, call func(context.Context) (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	done := make(chan result, 1)
	go func() {
		value, err := call(limited)
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		if r.err == nil || limited.Err() == nil {
			return r.value, r.err
		}
	case <-limited.Done():
	}
	var none T
	if limited.Err() == context.Canceled {
		return none, fault.KeyStore.Errorf("stopped waiting for %s: %w", name, context.Canceled)
	}
	return none, fault.KeyStore.Errorf("%s timed out: %w", name, context.DeadlineExceeded).Code(fault.DeviceUnavailable).
		Hint("check the device, and whether another program holds it; it is used again as soon as it answers")
}

// Try has the device sign, and checks the signature against the public key.
func Try(public crypto.PublicKey, sign func(digest []byte, hash crypto.Hash) ([]byte, error)) error {
	hash := crypto.SHA256
	if key, ok := public.(*ecdsa.PublicKey); ok && key.Curve == elliptic.P384() {
		hash = crypto.SHA384
	}
	digest := make([]byte, hash.Size())
	rand.Read(digest)
	signature, err := sign(digest, hash)
	if err != nil {
		return err
	}
	switch key := public.(type) {
	case *ecdsa.PublicKey:
		if ecdsa.VerifyASN1(key, digest, signature) {
			return nil
		}
	case *rsa.PublicKey:
		if rsa.VerifyPKCS1v15(key, hash, digest, signature) == nil {
			return nil
		}
	}
	return fault.KeyStore.Errorf("the key's signature does not match its public key").
		Hint("check that the two halves are one RSA or ECDSA key pair, and that no other key has its id")
}
