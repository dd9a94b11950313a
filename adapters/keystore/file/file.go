// Package file keeps a private key in the key file itself. It needs no device, and
// whoever can read the file has the key.
package file

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Name is this store's key-store string.
const Name ports.KeyStore = "file"

// Store is the file store. Writing the file is the caller's job.
type Store struct{}

type key struct {
	crypto.Signer
	ref ports.KeyRef
}

func (k key) Ref() ports.KeyRef { return bytes.Clone(k.ref) }

// Create makes a P-384 key whose reference is its PKCS#8 PEM.
func (Store) Create(context.Context, ports.KeyStore, ports.KeyOwner) (ports.Key, error) {
	return newKey(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))
}

// CreateRSA is Create for an RSA key.
func (Store) CreateRSA(context.Context, ports.KeyStore, ports.KeyOwner) (ports.Key, error) {
	return newKey(rsa.GenerateKey(rand.Reader, ports.RSABits))
}

func newKey(signer crypto.Signer, err error) (ports.Key, error) {
	if err != nil {
		return nil, err
	}
	ref, err := pki.EncodePrivateKey(signer)
	if err != nil {
		return nil, err
	}
	return key{signer, ref}, nil
}

// Open reads a PKCS#8, SEC 1 or PKCS#1 key.
func (Store) Open(_ context.Context, ref ports.KeyRef) (ports.Key, error) {
	signer, err := pki.ParsePrivateKey(ref)
	if err != nil {
		return nil, fault.LocalState.Errorf("%w", err)
	}
	return key{signer, bytes.Clone(ref)}, nil
}

// Locate checks that the reference holds a key.
func (s Store) Locate(ref ports.KeyRef) (ports.KeyLocation, error) {
	if _, err := s.Open(context.Background(), ref); err != nil {
		return ports.KeyLocation{}, err
	}
	return ports.KeyLocation{Kind: ports.FileKey, Store: Name}, nil
}
