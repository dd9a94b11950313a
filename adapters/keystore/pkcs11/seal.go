//go:build cgo

package pkcs11

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"slices"
	"strings"

	p11 "github.com/miekg/pkcs11"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

const nonceSize, tagBits = 12, 128

// Seal encrypts a secret with an AES key that never leaves the token, and makes that key if the owner has none.
// The result is the key's URI, and a line with the nonce and the ciphertext.
func (s Store) Seal(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner, secret []byte) (ports.KeyRef, error) {
	p, label, err := labelFor(store, owner)
	if err != nil {
		return nil, err
	}
	// A token without AES is no error here, since an error would restart its module.
	sealed, err := use(ctx, s, p, func(t *token) (sealed []byte, err error) {
		if able, err := t.has(p11.CKM_AES_KEY_GEN, p11.CKM_AES_GCM); err != nil || !able {
			return nil, err
		}
		err = t.withSession(func(session p11.SessionHandle) error {
			key, err := t.sealingKey(session, label)
			if err == nil {
				sealed, err = t.encrypt(session, key, secret)
			}
			return err
		})
		return sealed, err
	})
	if err != nil {
		return nil, err
	}
	if sealed == nil {
		return nil, fault.KeyStore.Errorf("%s has no AES-GCM: %w", p.name(), ports.ErrCannotSeal)
	}
	return hex.AppendEncode(uri{location: p, object: label}.ref(), sealed), nil
}

// Unseal opens what Seal made.
func (s Store) Unseal(ctx context.Context, ref ports.KeyRef) ([]byte, error) {
	line, digits, _ := strings.Cut(string(ref), "\n")
	u, err := parseRef(ports.KeyRef(line))
	sealed, hexErr := hex.DecodeString(digits)
	if err != nil || hexErr != nil || len(sealed) <= nonceSize {
		return nil, fault.LocalState.Errorf("what the token encrypted is damaged")
	}
	secret, err := use(ctx, s, u.location, func(t *token) (secret []byte, err error) {
		err = t.withSession(func(session p11.SessionHandle) error {
			keys, err := t.search(session, secretKeys(u.object))
			for _, key := range keys { // a call that timed out may have made a second
				if secret, err = t.decrypt(session, key, sealed); err == nil {
					break
				}
			}
			return err
		})
		return secret, err
	})
	if err == nil && secret == nil {
		err = fault.KeyStore.Errorf("%s has no AES key with the label %q", u.name(), u.object).Hint("check that it is the right token")
	}
	return secret, err
}

// DeleteSealingKey destroys the owner's AES key, if there is one.
func (s Store) DeleteSealingKey(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) error {
	p, label, err := labelFor(store, owner)
	if err != nil {
		return err
	}
	_, err = use(ctx, s, p, func(t *token) (struct{}, error) {
		return struct{}{}, t.withSession(func(session p11.SessionHandle) error {
			keys, err := t.search(session, secretKeys(label))
			for i := 0; i < len(keys) && err == nil; i++ {
				err = t.library.DestroyObject(session, keys[i])
			}
			return err
		})
	})
	return err
}

func (t *token) has(wanted ...uint) (bool, error) {
	mechanisms, err := t.library.GetMechanismList(t.slot)
	lacks := func(id uint) bool {
		return !slices.ContainsFunc(mechanisms, func(m *p11.Mechanism) bool { return m.Mechanism == id })
	}
	return !slices.ContainsFunc(wanted, lacks), err
}

func secretKeys(label string) []*p11.Attribute {
	return []*p11.Attribute{p11.NewAttribute(p11.CKA_CLASS, p11.CKO_SECRET_KEY), p11.NewAttribute(p11.CKA_LABEL, label)}
}

func (t *token) sealingKey(session p11.SessionHandle, label string) (p11.ObjectHandle, error) {
	attributes := secretKeys(label)
	if keys, err := t.search(session, attributes); err != nil {
		return 0, err
	} else if len(keys) > 0 {
		return keys[0], nil
	}
	attributes = append(attributes, p11.NewAttribute(p11.CKA_KEY_TYPE, p11.CKK_AES), p11.NewAttribute(p11.CKA_VALUE_LEN, 32))
	for _, on := range []uint{p11.CKA_TOKEN, p11.CKA_PRIVATE, p11.CKA_SENSITIVE, p11.CKA_ENCRYPT, p11.CKA_DECRYPT} {
		attributes = append(attributes, p11.NewAttribute(on, true))
	}
	for _, off := range []uint{p11.CKA_EXTRACTABLE, p11.CKA_WRAP, p11.CKA_UNWRAP, p11.CKA_DERIVE} {
		attributes = append(attributes, p11.NewAttribute(off, false))
	}
	return t.library.GenerateKey(session, []*p11.Mechanism{p11.NewMechanism(p11.CKM_AES_KEY_GEN, nil)}, attributes)
}

// encrypt reads the nonce back, since some tokens choose their own.
func (t *token) encrypt(session p11.SessionHandle, key p11.ObjectHandle, secret []byte) ([]byte, error) {
	nonce := make([]byte, nonceSize)
	rand.Read(nonce)
	params := p11.NewGCMParams(nonce, nil, tagBits)
	defer params.Free()
	if err := t.library.EncryptInit(session, []*p11.Mechanism{p11.NewMechanism(p11.CKM_AES_GCM, params)}, key); err != nil {
		return nil, err
	}
	ciphertext, err := t.library.Encrypt(session, secret)
	return append(params.IV(), ciphertext...), err
}

func (t *token) decrypt(session p11.SessionHandle, key p11.ObjectHandle, sealed []byte) ([]byte, error) {
	params := p11.NewGCMParams(sealed[:nonceSize], nil, tagBits)
	defer params.Free()
	if err := t.library.DecryptInit(session, []*p11.Mechanism{p11.NewMechanism(p11.CKM_AES_GCM, params)}, key); err != nil {
		return nil, err
	}
	return t.library.Decrypt(session, sealed[nonceSize:])
}
