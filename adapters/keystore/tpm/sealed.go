package tpm

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/ports"
)

// sealedKey signs in memory. It needs the TPM only to be opened.
type sealedKey struct {
	crypto.Signer
	blob blob
}

func (k *sealedKey) Ref() ports.KeyRef { return k.blob.encode() }

// createSealed seals the bare scalar: a TPM takes 128 bytes, and PKCS#8 needs more.
func (c chip) createSealed(cfg config) (blob, error) {
	key, err := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	if err != nil {
		return blob{}, err
	}
	scalar, err := key.Bytes()
	if err != nil {
		return blob{}, err
	}
	return c.create(cfg, tpm2.TPMTPublic{Type: tpm2.TPMAlgKeyedHash}, scalar)
}

func (s Store) openSealed(ctx context.Context, b blob) (ports.Key, error) {
	unsealed, err := use(ctx, b.config, s.timeout(), func(tpm chip) (*tpm2.UnsealResponse, error) {
		item, parent, err := tpm.load(b)
		if err != nil {
			return nil, err
		}
		return authorized(b.pcrs, func(session tpm2.Session) (*tpm2.UnsealResponse, error) {
			return tpm2.Unseal{ItemHandle: item.with(session)}.Execute(tpm)
		}, parent.salt(), tpm2.AESEncryption(128, tpm2.EncryptOut))
	})
	if err != nil {
		return nil, err
	}
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P384(), unsealed.OutData.Buffer)
	if err != nil {
		return nil, damaged(err)
	}
	return &sealedKey{key, b}, nil
}
