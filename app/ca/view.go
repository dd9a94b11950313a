package ca

import (
	"crypto/x509"
	"slices"
	"sync/atomic"

	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
)

// view is the documents as of one moment, joined to this Hub's keys. It is replaced whole, so
// the pins, the successions and the policy in one always agree.
type view struct {
	record
	// keys, cas and accepted leave out the retired.
	keys     []*key
	cas      []*issuing
	accepted []*x509.Certificate
	current  *issuing
	signer   *key
	policy   published
}

// issuing is a CA on this Hub. It lasts from one view to the next.
type issuing struct {
	pki.Issuer
	pin  pki.Fingerprint
	key  *key
	leaf atomic.Pointer[leaf]
	crl  atomic.Pointer[crl]
	// listing is a lock on making the CRL, which a request can give up waiting for.
	listing chan struct{}
	// crlPutOff is set while there may be revocations that nobody has held against the CRL.
	crlPutOff atomic.Bool
}

// published is a policy that verifies under its signer.
type published struct {
	message.SignedPolicy
	signer  pki.Fingerprint
	content policy.Policy
}

// publish puts the local copies of the documents in force.
func (a *Authority) publish() *view {
	a.publishing.Lock()
	defer a.publishing.Unlock()
	old, v := a.view.Load(), &view{record: a.record.Get()}
	for _, h := range slices.Concat(v.CAs, v.Signers) {
		if h.Stage != Retired {
			a.join(v, old, h)
		}
	}
	v.policy = choosePolicy(v.signer, a.policy.Get().Signed, old.policy, v.Opening)
	a.view.Store(v)
	if v.policy.Policy != old.policy.Policy {
		for _, listener := range a.listeners {
			listener(v.policy.Policy)
		}
	}
	return v
}

// join adds a CA or a signer to a view, with whatever the old view had for it.
func (a *Authority) join(v, old *view, h holder) {
	k := old.key(h.keyID())
	if k == nil {
		k = &key{id: h.keyID(), public: h.Key.PublicKey, failures: &a.failures}
	}
	v.keys = append(v.keys, k)
	if h.Chain == nil {
		if h.Stage == Current {
			v.signer = k
		}
		return
	}
	ca := old.ca(h.pin())
	if ca == nil || !slices.EqualFunc(ca.Chain, h.Chain, (*x509.Certificate).Equal) {
		ca = &issuing{
			Issuer: pki.Issuer{Chain: h.Chain, Key: k, PKIURL: a.pkiURL},
			pin:    h.pin(), key: k, listing: make(chan struct{}, 1),
		}
	}
	v.cas, v.accepted = append(v.cas, ca), append(v.accepted, h.Chain.CA())
	if h.Stage == Current {
		v.current = ca
	}
}

// choosePolicy returns the latest policy from a signer. Around a switch the stored one may be
// from the signer before it, or from the one after. After a failover it may be older than the one held.
func choosePolicy(signer *key, stored policy.Signed, held published, opening policy.Signed) published {
	for _, signed := range []policy.Signed{stored, held.Policy, opening} {
		if signed == held.Policy && held.signer == signer.id {
			return held
		}
		if content, err := signed.Verify(signer.public); err == nil && (held.signer != signer.id || content.Version >= held.content.Version) {
			pem, _ := pki.EncodePublicKey(signer.public) // it was read from PEM
			return published{message.SignedPolicy{Policy: signed, Signer: string(pem)}, signer.id, content}
		}
	}
	return held
}

func (v *view) key(id pki.Fingerprint) *key {
	if i := slices.IndexFunc(v.keys, func(k *key) bool { return k.id == id }); i >= 0 {
		return v.keys[i]
	}
	return nil
}

func (v *view) ca(pin pki.Fingerprint) *issuing {
	if i := slices.IndexFunc(v.cas, func(ca *issuing) bool { return ca.pin == pin }); i >= 0 {
		return v.cas[i]
	}
	return nil
}

// answering is the CA under which a client that names a pin is served.
func (v *view) answering(named pki.Fingerprint) *issuing {
	if ca := v.ca(named); ca != nil && ca.key.held() {
		return ca
	}
	return v.current
}
