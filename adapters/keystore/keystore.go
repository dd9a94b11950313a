// Package keystore picks the store that a key-store string or a key file names, so that
// nothing above it knows where a key lives.
package keystore

import (
	"bytes"
	"context"
	"strings"

	"cyphers.example/scout/adapters/keystore/file"
	"cyphers.example/scout/adapters/keystore/pkcs11"
	"cyphers.example/scout/adapters/keystore/tpm"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

// backend is what every store does. Only a token also lists and deletes.
type backend interface {
	Create(context.Context, ports.KeyStore, ports.KeyOwner) (ports.Key, error)
	Open(context.Context, ports.KeyRef) (ports.Key, error)
	Locate(ports.KeyRef) (ports.KeyLocation, error)
}

// Stores reaches every kind of store.
type Stores struct{ token pkcs11.Store }

var _ ports.Keys = (*Stores)(nil)

// New returns the stores. It touches no device.
func New() *Stores { return &Stores{} }

// For returns the stores of a program with a data directory. A rejected PIN is recorded there,
// so that restarts do not lock the token.
func For(dataDir string) *Stores { return &Stores{token: pkcs11.Store{DataDir: dataDir}} }

// Inspecting is For, for a command that must leave the directory as it is.
func Inspecting(dataDir string) *Stores {
	return &Stores{token: pkcs11.Store{DataDir: dataDir, ReadOnly: true}}
}

// Check reports whether a key-store string is well formed. It touches no device.
func Check(store ports.KeyStore) error {
	_, _, err := New().byName(store)
	return err
}

// byName returns the store that a string names, and the trimmed string.
func (s *Stores) byName(store ports.KeyStore) (backend, ports.KeyStore, error) {
	name := strings.TrimSpace(string(store))
	store = ports.KeyStore(name)
	switch {
	case store == "" || store == file.Name:
		return file.Store{}, store, nil
	case strings.HasPrefix(name, "tpm"):
		return tpm.Store{}, store, tpm.Store{}.Check(store)
	case strings.HasPrefix(name, "pkcs11"):
		return s.token, store, s.token.Check(store)
	}
	// The string is not echoed: a mistyped URI may hold a PIN.
	return nil, store, fault.Usage.Errorf("unknown kind of key store").Hint("give file, tpm, tpm:?mode=sealed or a pkcs11: URI")
}

// byRef returns the store that can read a key file.
func (s *Stores) byRef(ref ports.KeyRef) backend {
	switch content := bytes.TrimSpace(text.Decode(ref)); {
	case bytes.HasPrefix(content, []byte("pkcs11:")):
		return s.token
	case bytes.Contains(content, []byte("-----BEGIN TSS2 PRIVATE KEY-----")):
		return tpm.Store{}
	}
	return file.Store{}
}

// Create implements ports.Keys.
func (s *Stores) Create(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) (ports.Key, error) {
	chosen, store, err := s.byName(store)
	if err != nil {
		return nil, err
	}
	return chosen.Create(ctx, store, owner)
}

// CreateRSA implements ports.RSAKeys.
func (s *Stores) CreateRSA(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) (ports.Key, error) {
	chosen, store, err := s.byName(store)
	if err != nil {
		return nil, err
	}
	maker, ok := chosen.(ports.RSAKeys)
	if !ok {
		return nil, fault.Usage.Errorf("the token key is an RSA key, which the TPM store does not make").Code(fault.Conflict).
			Hint("choose its store with `scout-hub key prepare jwt --key-store file`, or a pkcs11: URI, and try again")
	}
	return maker.CreateRSA(ctx, store, owner)
}

// Open implements ports.Keys. It also takes RSA and P-256 keys that other programs made.
func (s *Stores) Open(ctx context.Context, ref ports.KeyRef) (ports.Key, error) {
	return s.byRef(ref).Open(ctx, ref)
}

// Locate implements ports.Keys.
func (s *Stores) Locate(ref ports.KeyRef) (ports.KeyLocation, error) { return s.byRef(ref).Locate(ref) }

// List implements ports.Keys.
func (s *Stores) List(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) ([]ports.KeyRef, error) {
	chosen, store, err := s.byName(store)
	if token, ok := chosen.(pkcs11.Store); ok && err == nil {
		return token.List(ctx, store, owner)
	}
	return nil, err
}

// Delete implements ports.Keys. Only a token has anything to delete besides the key file.
func (s *Stores) Delete(ctx context.Context, ref ports.KeyRef) error {
	if token, ok := s.byRef(ref).(pkcs11.Store); ok {
		return token.Delete(ctx, ref)
	}
	_, err := s.Locate(ref)
	return err
}
