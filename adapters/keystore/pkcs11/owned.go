//go:build cgo

package pkcs11

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"

	p11 "github.com/miekg/pkcs11"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

const idSize = 16

var ourLabel = regexp.MustCompile(`^scout-[a-z0-9-]{1,32}-[0-9a-f]{8}$`)

// labelFor marks a key with its owner and its store string. Two strings can name one token, and
// a key listed under the other string would look unused and be deleted.
func labelFor(store ports.KeyStore, owner ports.KeyOwner) (p location, label string, err error) {
	p, err = parseStore(store)
	sum := sha256.Sum256([]byte(p.store()))
	label = fmt.Sprintf("scout-%s-%x", owner, sum[:4])
	if err == nil && !ourLabel.MatchString(label) {
		err = fault.Internal.Errorf("%q cannot mark the owner of a key", owner)
	}
	return p, label, err
}

// List returns the keys that Create made for this owner and store, including half-made pairs.
func (s Store) List(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) ([]ports.KeyRef, error) {
	p, label, err := labelFor(store, owner)
	if err != nil {
		return nil, err
	}
	return use(ctx, s, p, func(t *token) (refs []ports.KeyRef, err error) {
		ids, err := t.ids(label)
		for _, id := range ids {
			refs = append(refs, uri{p, label, id}.ref())
		}
		return refs, err
	})
}

// isOurID allows an id that a token has cut short.
func isOurID(id string) bool { return id != "" && len(id) <= idSize }

// ids lists the ids of the keys with a label, including half-made pairs.
func (t *token) ids(label string) (ids []string, err error) {
	err = t.eachKeyObject(func(session p11.SessionHandle, object p11.ObjectHandle) error {
		id, err := t.library.GetAttributeValue(session, object, []*p11.Attribute{p11.NewAttribute(p11.CKA_ID, nil)})
		if err == nil && isOurID(string(id[0].Value)) {
			ids = append(ids, string(id[0].Value))
		}
		return err
	}, p11.NewAttribute(p11.CKA_LABEL, label))
	slices.Sort(ids)
	return slices.Compact(ids), err
}

// Delete destroys what is left of a key that Create made. It refuses any other key.
func (s Store) Delete(ctx context.Context, ref ports.KeyRef) error {
	u, err := parseRef(ref)
	if err != nil {
		return err
	}
	if !ourLabel.MatchString(u.object) || !isOurID(u.id) {
		return fault.KeyStore.Errorf("the key %q in %s was made by another program, so it was not deleted", u.object, u.name()).
			Hint("delete it with the vendor's tools")
	}
	_, err = use(ctx, s, u.location, func(t *token) (struct{}, error) {
		return struct{}{}, t.eachKeyObject(t.library.DestroyObject, p11.NewAttribute(p11.CKA_LABEL, u.object), p11.NewAttribute(p11.CKA_ID, u.id))
	})
	return err
}

// eachKeyObject visits the private and then the public keys that match. It bypasses crypto11,
// which sees only whole pairs.
func (t *token) eachKeyObject(visit func(p11.SessionHandle, p11.ObjectHandle) error, match ...*p11.Attribute) error {
	return t.withSession(func(session p11.SessionHandle) error {
		for _, class := range []uint{p11.CKO_PRIVATE_KEY, p11.CKO_PUBLIC_KEY} {
			objects, err := t.search(session, append(match, p11.NewAttribute(p11.CKA_CLASS, class)))
			if err != nil {
				return err
			}
			for _, object := range objects {
				if err := visit(session, object); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (t *token) withSession(work func(p11.SessionHandle) error) error {
	session, err := t.library.OpenSession(t.slot, p11.CKF_SERIAL_SESSION|p11.CKF_RW_SESSION)
	if err != nil {
		return err
	}
	defer func() { _ = t.library.CloseSession(session) }()
	// A token that was removed or logged out would answer a search with "none".
	if _, err := t.library.GetTokenInfo(t.slot); err != nil {
		return err
	}
	if info, err := t.library.GetSessionInfo(session); err != nil {
		return err
	} else if info.State != p11.CKS_RW_USER_FUNCTIONS {
		return p11.Error(p11.CKR_USER_NOT_LOGGED_IN)
	}
	return work(session)
}

func (t *token) search(session p11.SessionHandle, match []*p11.Attribute) (all []p11.ObjectHandle, err error) {
	if err := t.library.FindObjectsInit(session, match); err != nil {
		return nil, err
	}
	for {
		some, _, err := t.library.FindObjects(session, 64)
		if err != nil {
			return nil, err
		}
		if len(some) == 0 {
			return all, t.library.FindObjectsFinal(session)
		}
		all = append(all, some...)
	}
}
