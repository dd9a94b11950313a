//go:build cgo

package pkcs11

import (
	"context"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"github.com/ThalesGroup/crypto11"
	p11 "github.com/miekg/pkcs11"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

// keyType is a kind of key that the store makes.
type keyType struct {
	name     string
	generate func(t *token, public, private crypto11.AttributeSet) (crypto11.Signer, error)
}

// Create makes a P-384 key that never leaves the token and, if the token allows that, can only sign.
func (s Store) Create(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) (ports.Key, error) {
	return s.create(ctx, store, owner, keyType{"ECDSA P-384", func(t *token, public, private crypto11.AttributeSet) (crypto11.Signer, error) {
		return t.GenerateECDSAKeyPairWithAttributes(public, private, elliptic.P384())
	}})
}

// CreateRSA is Create for an RSA key.
func (s Store) CreateRSA(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) (ports.Key, error) {
	return s.create(ctx, store, owner, keyType{"RSA 2048", func(t *token, public, private crypto11.AttributeSet) (crypto11.Signer, error) {
		return t.GenerateRSAKeyPairWithAttributes(public, private, ports.RSABits)
	}})
}

func (s Store) create(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner, kind keyType) (ports.Key, error) {
	p, label, err := labelFor(store, owner)
	if err != nil {
		return nil, err
	}
	return use(ctx, s, p, func(t *token) (key ports.Key, err error) {
		before, err := t.ids(label)
		if err != nil {
			return nil, err
		}
		u := uri{p, label, newID(before)}
		pair, err := t.generate(kind, u)
		if err != nil {
			// The token must still answer, or the failure was an outage.
			if err := t.destroyUnfinished(u, before); err != nil {
				return nil, err
			}
			return nil, p.explainGenerate(kind, err)
		}
		if u, err = t.readBack(pair, u); err == nil {
			key, err = s.open(t, u)
		}
		if err != nil {
			_ = pair.Delete() // should this fail, a later clean-up lists the key
		}
		return key, err
	})
}

// newID returns an id that stays apart from the others, even in a token that cuts ids short.
func newID(others []string) string {
	id := make([]byte, idSize)
	for range 100 {
		rand.Read(id)
		if !slices.ContainsFunc(others, func(other string) bool { return strings.HasPrefix(string(id), other) }) {
			break
		}
	}
	return string(id)
}

// otherUses are what a token may allow a key by default. Those that some modules insist on come first.
var otherUses = []struct{ public, private []uint }{
	{nil, []uint{p11.CKA_SIGN_RECOVER}},                // AWS CloudHSM refuses an attribute that it does not know
	{[]uint{p11.CKA_ENCRYPT}, []uint{p11.CKA_DECRYPT}}, // tpm2-pkcs11 ties these to CKA_SIGN and CKA_VERIFY
	{[]uint{p11.CKA_WRAP, p11.CKA_DERIVE}, []uint{p11.CKA_UNWRAP, p11.CKA_DERIVE}},
}

var (
	badTemplate = codes{
		p11.CKR_ATTRIBUTE_TYPE_INVALID, p11.CKR_ATTRIBUTE_VALUE_INVALID, p11.CKR_ATTRIBUTE_READ_ONLY,
		p11.CKR_TEMPLATE_INCONSISTENT, p11.CKR_ARGUMENTS_BAD,
	}
	noSuchType  = codes{p11.CKR_CURVE_NOT_SUPPORTED, p11.CKR_DOMAIN_PARAMS_INVALID, p11.CKR_KEY_SIZE_RANGE, p11.CKR_MECHANISM_INVALID}
	notThisUser = codes{p11.CKR_USER_TYPE_INVALID, p11.CKR_USER_NOT_LOGGED_IN, p11.CKR_ACTION_PROHIBITED, p11.CKR_FUNCTION_REJECTED}
)

// generate turns off every other use, and then fewer each time that the module refuses the template.
func (t *token) generate(kind keyType, u uri) (pair crypto11.Signer, err error) {
	for first := t.refusedUses(); first <= len(otherUses); first++ {
		public, private := template(u), template(u)
		set(private, true, p11.CKA_PRIVATE, p11.CKA_SENSITIVE)
		set(private, false, p11.CKA_EXTRACTABLE)
		for _, use := range otherUses[first:] {
			set(public, false, use.public...)
			set(private, false, use.private...)
		}
		if pair, err = kind.generate(t, public, private); !badTemplate.has(err) && !unexplained.has(err) {
			break
		}
	}
	return pair, err
}

// refusedUses is how many of otherUses the module is known to refuse. tpm2-pkcs11 refuses only
// after the chip has made the key, which is slow.
func (t *token) refusedUses() int {
	if info, err := t.library.GetInfo(); err == nil && strings.HasPrefix(info.ManufacturerID, "tpm2-software") {
		return 2
	}
	return 0
}

func template(u uri) crypto11.AttributeSet {
	return crypto11.AttributeSet{p11.CKA_ID: p11.NewAttribute(p11.CKA_ID, u.id), p11.CKA_LABEL: p11.NewAttribute(p11.CKA_LABEL, u.object)}
}

func set(template crypto11.AttributeSet, value bool, names ...uint) {
	for _, name := range names {
		template[name] = p11.NewAttribute(name, value)
	}
}

// readBack checks what the token made, since a module may ignore part of a template. It returns the key's real URI.
func (t *token) readBack(pair crypto11.Signer, u uri) (uri, error) {
	sensitive, sensitiveErr := t.flag(pair, p11.CKA_SENSITIVE)
	extractable, extractableErr := t.flag(pair, p11.CKA_EXTRACTABLE)
	if err := errors.Join(sensitiveErr, extractableErr); err != nil && !badTemplate.has(err) {
		return u, err
	} else if err != nil || !sensitive || extractable {
		return u, fault.KeyStore.Errorf("%s made a key that it does not show to be sensitive and not extractable", u.name()).
			Hint("such a key could leave the token; change the token's policy, or use another key store")
	}
	names, err := t.GetAttributes(pair, []crypto11.AttributeType{p11.CKA_ID, p11.CKA_LABEL})
	if err != nil {
		return u, err
	}
	if u.id = string(names[p11.CKA_ID].Value); !isOurID(u.id) || string(names[p11.CKA_LABEL].Value) != u.object {
		return u, fault.KeyStore.Errorf("%s does not keep a key's label and id, so old keys could not be found and deleted", u.name()).
			Hint("use another key store; a CA's key can be made with the vendor's tools, and given as --ca-key")
	}
	return u, nil
}

// destroyUnfinished removes what a failed generation left, under the id asked for or under a short one of the token's choice.
func (t *token) destroyUnfinished(u uri, before []string) error {
	after, err := t.ids(u.object)
	for _, id := range after {
		if id == u.id || len(id) < idSize && !slices.Contains(before, id) {
			err = errors.Join(err, t.eachKeyObject(t.library.DestroyObject, p11.NewAttribute(p11.CKA_LABEL, u.object), p11.NewAttribute(p11.CKA_ID, id)))
		}
	}
	return err
}

func (p location) explainGenerate(kind keyType, err error) error {
	refusal := fault.KeyStore.Errorf("%s refuses to make an %s key: %w", p.name(), kind.name, err)
	switch {
	case lost.has(err):
		return err
	case noSuchType.has(err):
		// The library has no name for CKR_CURVE_NOT_SUPPORTED, and ends its text with a colon.
		return fault.KeyStore.Errorf("%s cannot make %s keys (%s)", p.name(), kind.name, strings.TrimSuffix(err.Error(), ": ")).
			Hint("use a token that can, or another key store")
	case codes{p11.CKR_DEVICE_MEMORY}.has(err):
		return refusal.Hint("it is full; delete the keys that nothing uses, with the vendor's tools")
	case notThisUser.has(err):
		return refusal.Hint("this user may not make keys, and a PIV card lets only its security officer; use another user or key store")
	}
	return refusal.Hint("it may lack that type of key, or take only ids that name a slot, as smart cards do; "+
		"compare with `pkcs11-tool --module %s --list-mechanisms`, or use another key store", text.ShellWord(p.module))
}
