package ca

import (
	"cmp"
	"crypto/x509"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
)

// view is the documents at one moment, together with this Hub's keys. It is replaced as a whole,
// so its pins, successions and policy always agree.
type view struct {
	record
	workloads workloadRecord
	// highestBundle is the highest version that this Hub has seen.
	highestBundle int64
	// keys, issuers and accepted leave out what is retired.
	keys     []*localKey
	issuers  []*issuer
	accepted []*x509.Certificate
	current  *issuer
	signer   *localKey
	policy   verifiedPolicy
}

// issuer is a CA on this Hub. It is carried over from one view to the next.
type issuer struct {
	pki.Issuer
	pin  pki.Fingerprint
	key  *localKey
	leaf atomic.Pointer[leaf] // only HubCertificate writes it
	crl  crlCache             // only Revocation writes it
}

// verifiedPolicy is a policy that verifies under its signer.
type verifiedPolicy struct {
	message.SignedPolicy
	signer  pki.Fingerprint
	content policy.Policy
}

// publish makes a new view from the local copies of the documents.
func (s *Source) publish() *view {
	s.publishing.Lock()
	defer s.publishing.Unlock()
	old, v := s.view(), &view{record: s.record.Get(), workloads: s.workloads.Get()}
	v.highestBundle = max(old.highestBundle, v.workloads.Version)
	for _, k := range v.signingKeys() {
		if e := k.entry(); e.Stage != Retired {
			v.keys = append(v.keys, cmp.Or(old.key(e.id()), &localKey{id: e.id(), public: e.Key.PublicKey, failures: &s.failures, queues: &s.queues}))
		}
	}
	for _, k := range v.CAs {
		if k.Stage == Retired {
			continue
		}
		ca := old.ca(k.pin())
		if ca == nil || !slices.EqualFunc(ca.Chain, k.Chain, (*x509.Certificate).Equal) {
			ca = &issuer{pin: k.pin(), key: v.key(k.id()), crl: crlCache{renewing: semaphore.NewWeighted(1)}}
			ca.Issuer = pki.Issuer{Chain: k.Chain, Key: ca.key, PKIURL: s.pkiURL}
		}
		v.issuers, v.accepted = append(v.issuers, ca), append(v.accepted, k.Chain.CA())
	}
	pins := v.pins()
	v.current, v.signer = v.ca(pins.CA), v.key(pins.Signer)
	v.policy = latestPolicy(v.signer, s.policy.Get().Signed, old.policy, v.FirstPolicy)
	s.published.Store(v)
	if v.policy.Policy != old.policy.Policy {
		for _, listener := range s.listeners {
			listener(v.policy.Policy)
		}
	}
	return v
}

// latestPolicy returns a signer's latest policy. Around a switch, the stored one may be from the
// signer before or after it. After a database failover, it may be older than the one being served.
func latestPolicy(signer *localKey, stored policy.Signed, served verifiedPolicy, first policy.Signed) verifiedPolicy {
	for _, signed := range []policy.Signed{stored, served.Policy, first} {
		if signed == served.Policy && served.signer == signer.id {
			return served
		}
		if content, err := signed.Verify(signer.public); err == nil && (served.signer != signer.id || content.Version >= served.content.Version) {
			pem, _ := pki.EncodePublicKey(signer.public) // it was read from PEM
			return verifiedPolicy{message.SignedPolicy{Policy: signed, Signer: string(pem)}, signer.id, content}
		}
	}
	return served
}

// signingKeys lists the keys of every purpose.
func (v *view) signingKeys() []signingKey {
	return append(v.record.signingKeys(), v.workloads.signingKeys()...)
}

func (v *view) key(id pki.Fingerprint) *localKey {
	return find(v.keys, func(k *localKey) bool { return k.id == id })
}

func (v *view) ca(pin pki.Fingerprint) *issuer {
	return find(v.issuers, func(ca *issuer) bool { return ca.pin == pin })
}

// caOrCurrent is the CA that serves a client that names a pin.
func (v *view) caOrCurrent(named pki.Fingerprint) *issuer {
	if ca := v.ca(named); ca != nil && ca.key.isOpen() {
		return ca
	}
	return v.current
}

// find returns the first match, or the zero value.
func find[T any](items []T, match func(T) bool) (found T) {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i]
	}
	return found
}
