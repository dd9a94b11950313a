package ca

import (
	"context"
	"crypto"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Anyone can reach the PKI port. These limits leave enrollment its share of the key and of the database.
const (
	maxResponses       = 10000
	responsesPerSecond = 50
	responseBurst      = 200
	maxLookups         = 2
	// publicTimeout leaves time to answer from memory, since a Scout waits for 5 s.
	publicTimeout = 2 * time.Second
)

var (
	errNoSuchCA = fault.Usage.Errorf("this Hub serves no such CA").Code(fault.NotFound).
			Hint("a certificate names its own CRL and OCSP addresses; a retired CA has none")
	errUnknownSerial = fault.Usage.Errorf("the CA issued no such certificate").Code(fault.NotFound)
	errThrottled     = fault.Unreachable.Errorf("too many OCSP responses are being signed").Code(fault.Throttled).Hint("try again shortly")
)

// Revocation signs and caches the CAs' CRLs and OCSP responses.
type Revocation struct {
	source    *Source
	store     Store
	crlNumber *state.Document[crlRecord]
	lookups   *semaphore.Weighted
	signing   *rate.Limiter
	several   *rate.Limiter

	mu        sync.Mutex
	responses map[responseKey]response
}

type responseKey struct {
	ca pki.Fingerprint
	pki.OCSPRequest
}

type response struct {
	pki.Status
	revoked bool
}

func openRevocation(ctx context.Context, source *Source, store Store) (*Revocation, error) {
	crlNumber, err := openDocument[crlRecord](ctx, store, crlDocument)
	return &Revocation{
		source: source, store: store, crlNumber: crlNumber, responses: map[responseKey]response{},
		lookups: semaphore.NewWeighted(maxLookups), signing: rate.NewLimiter(responsesPerSecond, responseBurst),
		several: rate.NewLimiter(severalPerSecond, severalBurst),
	}, err
}

// OCSP answers a DER request about any certificates of a CA. One that names none that the CA issued
// fails with the code fault.NotFound, and costs no signature.
func (r *Revocation) OCSP(ctx context.Context, pin pki.Fingerprint, der []byte) ([]byte, error) {
	ca := r.source.view().ca(pin)
	if ca == nil {
		return nil, errNoSuchCA
	}
	entries, err := pki.ParseOCSPEntries(der, ca.Chain.CA())
	if err != nil {
		return nil, err
	}
	if len(entries) > 1 {
		return r.answerSeveral(ctx, ca, entries)
	}
	request := entries[0].OCSPRequest
	status, err := r.lookUp(ctx, request.Serial)
	if errors.Is(err, ports.ErrNotFound) || err == nil && status.CA != pin {
		return nil, errUnknownSerial
	}
	key, now := responseKey{pin, request}, r.source.now()
	cached := r.cachedResponse(key)
	if revoked := !status.RevokedAt.IsZero(); err == nil && revoked != cached.revoked {
		// Drop the old response first, so that it is never served again even if signing fails.
		cached = response{revoked: revoked}
		r.cacheResponse(key, cached)
	}
	if err == nil && elapsed(cached.SignedAt, now, resignInterval) {
		var signed pki.Status
		if signed, err = r.signOCSP(ca, func(i pki.Issuer) (pki.Status, error) { return r.renewResponse(i, key, status.RevokedAt) }); err == nil {
			cached.Status = signed
		}
	}
	if cached.Current(r.source.now()) {
		return cached.DER, nil
	}
	return nil, err
}

// renewResponse signs and caches a response, unless another request has done so while this one waited for the key.
func (r *Revocation) renewResponse(ca pki.Issuer, key responseKey, revokedAt time.Time) (pki.Status, error) {
	now, revoked := r.source.now(), !revokedAt.IsZero()
	switch cached := r.cachedResponse(key); {
	case cached.revoked == revoked && !elapsed(cached.SignedAt, now, resignInterval):
		return cached.Status, nil
	case cached.revoked && !revoked:
		return pki.Status{}, errThrottled // a later request has seen the revocation
	}
	signed, err := ca.SignOCSP(key.OCSPRequest, revokedAt, now)
	if err == nil {
		r.cacheResponse(key, response{signed, revoked})
	}
	return signed, err
}

func (r *Revocation) lookUp(ctx context.Context, serial pki.Serial) (ports.RevocationStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, publicTimeout)
	defer cancel()
	if err := r.lookups.Acquire(ctx, 1); err != nil {
		return ports.RevocationStatus{}, err
	}
	defer r.lookups.Release(1)
	return r.store.Standing(ctx, serial)
}

func (r *Revocation) signOCSP(ca *issuer, sign func(pki.Issuer) (pki.Status, error)) (signed pki.Status, err error) {
	if !ca.key.works() {
		return pki.Status{}, errCannotSign
	}
	if !r.signing.Allow() {
		return pki.Status{}, errThrottled
	}
	err = ca.key.signForAnyone(func(key crypto.Signer) (err error) {
		lent := ca.Issuer
		lent.Key = key
		signed, err = sign(lent)
		return err
	})
	return signed, err
}

func (r *Revocation) cachedResponse(key responseKey) response {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.responses[key]
}

// cacheResponse evicts at random, so that no sequence of requests can make every lookup miss.
func (r *Revocation) cacheResponse(key responseKey, signed response) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for other := range r.responses {
		if len(r.responses) < maxResponses {
			break
		}
		delete(r.responses, other)
	}
	r.responses[key] = signed
}
