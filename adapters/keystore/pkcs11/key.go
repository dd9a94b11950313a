//go:build cgo

package pkcs11

import (
	"context"
	"crypto"
	"crypto/rand"
	"io"
	"sync/atomic"

	p11 "github.com/miekg/pkcs11"

	"cyphers.example/scout/adapters/keystore/internal/device"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

type key struct {
	store  Store
	uri    uri
	public crypto.PublicKey
	handle atomic.Pointer[handle]
}

// handle is a key on one connection.
type handle struct {
	crypto.Signer
	token *token
}

// Open finds any RSA or ECDSA key pair by its label, its id or both.
func (s Store) Open(ctx context.Context, ref ports.KeyRef) (ports.Key, error) {
	u, err := parseRef(ref)
	if err != nil {
		return nil, err
	}
	return use(ctx, s, u.location, func(t *token) (ports.Key, error) { return s.open(t, u) })
}

func (s Store) open(t *token, u uri) (ports.Key, error) {
	found, err := t.find(u)
	if err != nil {
		return nil, err
	}
	k := &key{store: s, uri: u, public: found.Public()}
	k.handle.Store(found)
	return k, nil
}

func (t *token) find(u uri) (*handle, error) {
	pairs, err := t.FindKeyPairs([]byte(u.id), []byte(u.object))
	switch {
	case err != nil:
		return nil, err
	case len(pairs) == 0:
		return nil, fault.KeyStore.Errorf("%s has no key pair with the label %q and the id %x", u.name(), u.object, u.id).
			Hint("check that it is the right token; a host whose key is lost needs `scout-hub token create --recover AGENT`, then `scout enroll --replace`")
	case len(pairs) > 1:
		return nil, fault.KeyStore.Errorf("%s has %d key pairs that match the URI", u.name(), len(pairs)).
			Hint("name one by both object and id")
	}
	pair := pairs[0]
	// A token that does not know this attribute has no such keys.
	if always, _ := t.flag(pair, p11.CKA_ALWAYS_AUTHENTICATE); always {
		return nil, fault.KeyStore.Errorf("the key in %s needs a login for each signature (CKA_ALWAYS_AUTHENTICATE)", u.name()).
			Hint("use a key, or a slot of the card, whose PIN is asked for once a session")
	}
	// crypto11 pairs keys by id, which need not be unique, so check that they belong together.
	return &handle{pair, t}, device.Try(pair.Public(), func(digest []byte, hash crypto.Hash) ([]byte, error) {
		return pair.Sign(rand.Reader, digest, hash)
	})
}

// flag reads a boolean attribute of a pair's private key.
func (t *token) flag(pair crypto.Signer, name uint) (bool, error) {
	attribute, err := t.GetAttribute(pair, name)
	if err != nil {
		return false, err
	}
	if len(attribute.Value) != 1 {
		return false, p11.Error(p11.CKR_ATTRIBUTE_TYPE_INVALID)
	}
	return attribute.Value[0] != 0, nil
}

func (k *key) Ref() ports.KeyRef        { return k.uri.ref() }
func (k *key) Public() crypto.PublicKey { return k.public }

func (k *key) Sign(random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	return use(context.Background(), k.store, k.uri.location, func(t *token) (signature []byte, err error) {
		h := k.handle.Load()
		if h.token != t {
			if h, err = t.find(k.uri); err != nil {
				return nil, err
			}
			if !pki.SameKey(h.Public(), k.public) {
				return nil, fault.KeyStore.Errorf("%s now holds another key under this URI", k.uri.name()).Hint("put the earlier token or key back")
			}
			k.handle.Store(h)
		}
		return h.Sign(random, digest, opts)
	})
}
