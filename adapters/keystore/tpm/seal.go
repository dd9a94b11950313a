package tpm

import (
	"context"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/ports"
)

// Seal encrypts a secret of up to 128 bytes, so that only this TPM opens it, and only with the store's PCRs as they are.
func (s Store) Seal(ctx context.Context, store ports.KeyStore, _ ports.KeyOwner, secret []byte) (ports.KeyRef, error) {
	c, err := parseConfig(store)
	if err != nil {
		return nil, err
	}
	b, err := use(ctx, c, s.timeout(), func(tpm chip) (blob, error) {
		return tpm.create(c, tpm2.TPMTPublic{Type: tpm2.TPMAlgKeyedHash}, secret)
	})
	if err != nil {
		return nil, err
	}
	return b.encode(), nil
}

// Unseal opens what Seal made.
func (s Store) Unseal(ctx context.Context, sealed ports.KeyRef) ([]byte, error) {
	b, err := decode(sealed)
	if err != nil {
		return nil, err
	}
	return s.unseal(ctx, b)
}

func (s Store) unseal(ctx context.Context, b blob) ([]byte, error) {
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
	return unsealed.OutData.Buffer, nil
}
