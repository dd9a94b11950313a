// Package pkcs11 keeps keys in an HSM or another PKCS#11 token. The key file holds the
// key's RFC 7512 URI. Reaching a token needs cgo; reading a URI does not.
package pkcs11

import (
	"encoding/hex"
	"time"

	"cyphers.example/scout/ports"
)

// Store is the PKCS#11 store. Its zero value is ready for use.
type Store struct {
	// Timeout replaces the default limit on one operation.
	Timeout time.Duration
	// DataDir, if set, holds the key files. A rejected PIN is recorded there for later processes.
	DataDir string
	// ReadOnly reads those records, and adds none.
	ReadOnly bool
}

// Check reports whether a key-store string is well formed.
func (Store) Check(store ports.KeyStore) error {
	_, err := parseStore(store)
	return err
}

// Locate reads a key's URI without touching the token.
func (Store) Locate(ref ports.KeyRef) (ports.KeyLocation, error) {
	u, err := parseRef(ref)
	if err != nil {
		return ports.KeyLocation{}, err
	}
	return ports.KeyLocation{Kind: ports.PKCS11Key, Store: u.store(), ID: hex.EncodeToString([]byte(u.id))}, nil
}
