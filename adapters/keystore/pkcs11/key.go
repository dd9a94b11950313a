//go:build cgo

package pkcs11

import (
	"context"
	"crypto"
	"crypto/elliptic"
	"crypto/rand"
	"io"
	"sync/atomic"

	"github.com/ThalesGroup/crypto11"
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

// Create makes a P-384 key that can only sign and never leaves the token.
func (s Store) Create(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) (ports.Key, error) {
	return s.create(ctx, store, owner, func(t *token, public, private crypto11.AttributeSet) (crypto.Signer, error) {
		return t.GenerateECDSAKeyPairWithAttributes(public, private, elliptic.P384())
	})
}

// CreateRSA is Create for an RSA key.
func (s Store) CreateRSA(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) (ports.Key, error) {
	return s.create(ctx, store, owner, func(t *token, public, private crypto11.AttributeSet) (crypto.Signer, error) {
		return t.GenerateRSAKeyPairWithAttributes(public, private, ports.RSABits)
	})
}

type generator func(t *token, public, private crypto11.AttributeSet) (crypto.Signer, error)

func (s Store) create(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner, generate generator) (ports.Key, error) {
	p, label, err := labelFor(store, owner)
	if err != nil {
		return nil, err
	}
	return use(ctx, s, p, func(t *token) (ports.Key, error) {
		id := make([]byte, idSize)
		rand.Read(id)
		public := template(id, label, p11.CKA_ENCRYPT, p11.CKA_WRAP, p11.CKA_DERIVE)
		private := template(id, label, p11.CKA_DECRYPT, p11.CKA_UNWRAP, p11.CKA_DERIVE, p11.CKA_SIGN_RECOVER, p11.CKA_EXTRACTABLE)
		private.AddIfNotPresent([]*p11.Attribute{p11.NewAttribute(p11.CKA_PRIVATE, true), p11.NewAttribute(p11.CKA_SENSITIVE, true)})
		if _, err := generate(t, public, private); err != nil {
			return nil, err
		}
		return s.open(t, uri{p, label, string(id)})
	})
}

// template names one half of a key pair, and turns off what a token may allow by default.
func template(id []byte, label string, off ...uint) crypto11.AttributeSet {
	set := crypto11.AttributeSet{p11.CKA_ID: p11.NewAttribute(p11.CKA_ID, id), p11.CKA_LABEL: p11.NewAttribute(p11.CKA_LABEL, label)}
	for _, name := range off {
		set[name] = p11.NewAttribute(name, false)
	}
	return set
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
	// crypto11 pairs keys by id, which need not be unique, so check that they belong together.
	pair := pairs[0]
	return &handle{pair, t}, device.Try(pair.Public(), func(digest []byte, hash crypto.Hash) ([]byte, error) {
		return pair.Sign(rand.Reader, digest, hash)
	})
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
