// Package ports declares the interfaces at the I/O boundaries. Use cases are written
// against them, and adapters provide them.
package ports

import (
	"context"
	"crypto"
	"crypto/x509"
	"iter"

	"cyphers.example/scout/domain/attest"
)

// KeyStore is a key-store string, such as "file", "tpm:?pcrs=7" or a pkcs11: URI.
type KeyStore string

// KeyKind names a kind of store without saying which device.
type KeyKind string

// The kinds of store.
const (
	FileKey   KeyKind = "file"
	TPMKey    KeyKind = "tpm"
	SealedKey KeyKind = "tpm-sealed"
	PKCS11Key KeyKind = "pkcs11"
)

// KeyRef is the content of a key file: the key itself, or where it lives in hardware.
// Treat it as a secret.
type KeyRef []byte

// KeyOwner marks the keys of one data directory, so that clean-up in a shared token
// spares everyone else's. It has at most 32 characters from a-z, 0-9 and -.
type KeyOwner string

// KeyLocation says where a key lives.
type KeyLocation struct {
	Kind KeyKind
	// Store makes another key beside this one.
	Store KeyStore
	// ID is the same for every spelling of a reference that List could return, and empty
	// outside a token. Clean-up compares this, since a person may have edited the key file.
	ID string
	// PCRs is the selection that a TPM's key is bound to.
	PCRs attest.PCRs
	// Unsigned marks a sealed key that is bound to PCRs and has not signed its object, which a return by chip needs.
	Unsigned bool
}

// Key signs with a private key wherever it lives. It is safe for concurrent use, holds
// nothing that needs closing, and works again by itself when a lost device returns.
type Key interface {
	crypto.Signer
	Ref() KeyRef
}

// Keys makes, finds and deletes keys in any store. A device's errors are of kind fault.KeyStore.
type Keys interface {
	// Create makes a P-384 key.
	Create(ctx context.Context, store KeyStore, owner KeyOwner) (Key, error)
	// Open returns a key that is known to sign.
	Open(ctx context.Context, ref KeyRef) (Key, error)
	// Locate reads a reference without touching any device.
	Locate(ref KeyRef) (KeyLocation, error)
	// List returns the owner's keys that outlive their key file, each exactly as Ref gives it.
	// Only a PKCS#11 token has any.
	List(ctx context.Context, store KeyStore, owner KeyOwner) ([]KeyRef, error)
	// Delete removes a key that List returned. One that is already gone is no error.
	Delete(ctx context.Context, ref KeyRef) error
}

// RSAKeys are Keys that also make RSA keys.
type RSAKeys interface {
	// CreateRSA makes a key of RSABits. A store that cannot fails with the fix.
	CreateRSA(ctx context.Context, store KeyStore, owner KeyOwner) (Key, error)
}

// RSABits is the size of the RSA keys that the stores make.
const RSABits = 2048

// Attester is a Key that can prove that it was made inside a TPM.
type Attester interface {
	Evidence(ctx context.Context) (attest.Evidence, error)
	Answer(ctx context.Context, challenge attest.Challenge) (attest.Proof, error)
}

// ChipProver is a Key that a TPM made or seals, and whose host can prove that it holds that TPM.
type ChipProver interface {
	// Attesters yields one for each endorsement key that may satisfy the Hub, best first. An error ends it.
	Attesters(ctx context.Context, choice EKChoice) iter.Seq2[Attester, error]
}

// EKChoice chooses among a TPM's endorsement keys. The zero value leaves the choice to the TPM's own certificates.
type EKChoice struct {
	// Known is the hash under which the Hub knows the TPM, if it does.
	Known attest.Chip
	// Supplied are an endorsement certificate and its CAs, for a TPM that the Hub does not know.
	Supplied []*x509.Certificate
}
