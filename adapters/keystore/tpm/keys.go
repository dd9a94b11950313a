package tpm

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/asn1"
	"errors"
	"io"
	"math/big"
	"time"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/adapters/keystore/internal/device"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// p384 names no signing scheme, since TLS picks the hash.
func p384() tpm2.TPMUPublicParms {
	return tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{CurveID: tpm2.TPMECCNistP384})
}

func (c chip) hasP384() (bool, error) {
	_, err := tpm2.TestParms{Parameters: tpm2.TPMTPublicParms{Type: tpm2.TPMAlgECC, Parameters: p384()}}.Execute(c)
	if _, refused := errors.AsType[tpm2.TPMFmt1Error](err); refused {
		return false, nil
	}
	return err == nil, err
}

func (c chip) createKey(cfg config) (blob, error) {
	if cfg.mode == Sealed {
		return c.createSealed(cfg)
	}
	switch able, err := c.hasP384(); {
	case err != nil:
		return blob{}, err
	case !able && cfg.mode == auto:
		return c.createSealed(cfg)
	case !able:
		cfg.mode = Sealed
		return blob{}, fault.KeyStore.Errorf("the TPM at %s cannot make P-384 keys", cfg.device).
			Hint("it can seal one, which is then in memory while in use: give the key store '%s'", cfg.store())
	}
	return c.create(cfg, tpm2.TPMTPublic{
		Type:             tpm2.TPMAlgECC,
		ObjectAttributes: tpm2.TPMAObject{SensitiveDataOrigin: true, SignEncrypt: true},
		Parameters:       p384(),
	}, nil)
}

// nativeKey is loaded for each signature, since a TPM has room for only three objects.
type nativeKey struct {
	blob    blob
	public  crypto.PublicKey
	timeout time.Duration
	saved   savedObject
}

func (s Store) openNative(ctx context.Context, b blob) (ports.Key, error) {
	public, err := b.PublicKey()
	if err != nil {
		return nil, damaged(err)
	}
	key := &nativeKey{blob: b, public: public, timeout: s.timeout()}
	err = device.Try(public, func(digest []byte, hash crypto.Hash) ([]byte, error) { return key.sign(ctx, digest, hash) })
	if err != nil {
		return nil, err
	}
	return key, nil
}

func (k *nativeKey) Ref() ports.KeyRef        { return k.blob.encode() }
func (k *nativeKey) Public() crypto.PublicKey { return k.public }

func (k *nativeKey) Sign(_ io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	return k.sign(context.Background(), digest, opts)
}

var hashes = map[crypto.Hash]tpm2.TPMIAlgHash{
	crypto.SHA256: tpm2.TPMAlgSHA256, crypto.SHA384: tpm2.TPMAlgSHA384, crypto.SHA512: tpm2.TPMAlgSHA512,
}

func (k *nativeKey) sign(ctx context.Context, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	hash, ok := opts.(crypto.Hash)
	if !ok || hashes[hash] == 0 {
		return nil, fault.KeyStore.Errorf("a TPM key signs SHA-2 digests, with ECDSA or RSA PKCS#1 v1.5")
	}
	scheme := tpm2.TPMAlgECDSA
	if _, ok := k.public.(*rsa.PublicKey); ok {
		scheme = tpm2.TPMAlgRSASSA
	}
	return use(ctx, k.blob.config, k.timeout, func(tpm chip) ([]byte, error) {
		key, err := k.saved.load(tpm, func() (object, error) {
			key, _, err := tpm.load(k.blob)
			return key, err
		})
		if err != nil {
			return nil, err
		}
		signed, err := authorized(k.blob.pcrs, func(session tpm2.Session) (*tpm2.SignResponse, error) {
			return tpm2.Sign{
				KeyHandle:  key.with(session),
				Digest:     tpm2.TPM2BDigest{Buffer: digest},
				InScheme:   tpm2.TPMTSigScheme{Scheme: scheme, Details: tpm2.NewTPMUSigScheme(scheme, &tpm2.TPMSSchemeHash{HashAlg: hashes[hash]})},
				Validation: tpm2.TPMTTKHashCheck{Tag: tpm2.TPMSTHashCheck},
			}.Execute(tpm)
		})
		if err != nil {
			return nil, err
		}
		return encodeSignature(signed.Signature.Signature)
	})
}

func encodeSignature(signature tpm2.TPMUSignature) ([]byte, error) {
	if plain, err := signature.RSASSA(); err == nil {
		return plain.Sig.Buffer, nil
	}
	pair, err := signature.ECDSA()
	if err != nil {
		return nil, err
	}
	return asn1.Marshal([]*big.Int{new(big.Int).SetBytes(pair.SignatureR.Buffer), new(big.Int).SetBytes(pair.SignatureS.Buffer)})
}

// sealedKey signs in memory. It needs the TPM only to be opened.
type sealedKey struct {
	crypto.Signer
	blob    blob
	timeout time.Duration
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
	b, err := c.create(cfg, tpm2.TPMTPublic{Type: tpm2.TPMAlgKeyedHash}, scalar)
	if err == nil && len(cfg.pcrs) > 0 {
		b.signature, err = ecdsa.SignASN1(rand.Reader, key, attest.SealedObjectDigest(b.Pubkey.Bytes()))
	}
	return b, err
}

func (s Store) openSealed(ctx context.Context, b blob) (ports.Key, error) {
	scalar, err := s.unseal(ctx, b)
	if err != nil {
		return nil, err
	}
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P384(), scalar)
	if err != nil {
		return nil, damaged(err)
	}
	return &sealedKey{key, b, s.timeout()}, nil
}
