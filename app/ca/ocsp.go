package ca

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Anyone can reach the PKI port, so what it may cost is bounded, and enrollment keeps its
// share of the key and of the database.
const (
	maxAnswers       = 10000
	answersPerSecond = 50
	answerBurst      = 200
	maxLookups       = 2
	// publicPatience leaves a Scout, which waits 5 s, time to get an answer from memory.
	publicPatience = 2 * time.Second
)

var (
	errUnknownSerial = fault.Usage.Errorf("the CA issued no such certificate").Code(fault.NotFound)
	errTooManyAsked  = fault.Unreachable.Errorf("too many OCSP answers are being signed").Code(fault.Throttled).Hint("try again shortly")
)

// responder holds the OCSP answers signed lately.
type responder struct {
	lookups *semaphore.Weighted
	signing *rate.Limiter

	mu      sync.Mutex
	answers map[subject]answer
}

type subject struct {
	ca pki.Fingerprint
	pki.OCSPRequest
}

type answer struct {
	pki.Status
	revoked bool
}

func newResponder() *responder {
	return &responder{
		lookups: semaphore.NewWeighted(maxLookups), signing: rate.NewLimiter(answersPerSecond, answerBurst),
		answers: map[subject]answer{},
	}
}

func (r *responder) recall(about subject) answer {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.answers[about]
}

// keep makes room by dropping any answer. No sequence of requests can defeat a random choice.
func (r *responder) keep(about subject, signed answer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for other := range r.answers {
		if len(r.answers) < maxAnswers {
			break
		}
		delete(r.answers, other)
	}
	r.answers[about] = signed
}

// OCSP answers a DER request about any certificate of a CA. What the CA did not issue fails with
// the code fault.NotFound, and costs no signature.
func (a *Authority) OCSP(ctx context.Context, pin pki.Fingerprint, request []byte) ([]byte, error) {
	ca := a.view.Load().ca(pin)
	if ca == nil {
		return nil, errNoSuchCA
	}
	question, err := pki.ParseOCSPRequest(request, ca.Chain.CA())
	if err != nil {
		return nil, err
	}
	standing, err := a.lookUp(ctx, question.Serial)
	if errors.Is(err, ports.ErrNotFound) || err == nil && standing.CA != pin {
		return nil, errUnknownSerial
	}
	about, now := subject{pin, question}, a.config.Now()
	held := a.responder.recall(about)
	if err == nil {
		if revoked := !standing.RevokedAt.IsZero(); revoked != held.revoked {
			held = answer{revoked: revoked}
			a.responder.keep(about, held)
		}
		if aged(held.SignedAt, now, statusInterval) {
			var signed pki.Status
			if signed, err = a.signAnswer(ca, question, standing.RevokedAt, now); err == nil {
				held.Status = signed
				a.responder.keep(about, held)
			}
		}
	}
	if held.Current(now) {
		return held.DER, nil
	}
	return nil, err
}

func (a *Authority) lookUp(ctx context.Context, serial pki.Serial) (ports.RevocationStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, publicPatience)
	defer cancel()
	if err := a.responder.lookups.Acquire(ctx, 1); err != nil {
		return ports.RevocationStatus{}, err
	}
	defer a.responder.lookups.Release(1)
	return a.config.Store.Standing(ctx, serial)
}

func (a *Authority) signAnswer(ca *issuing, question pki.OCSPRequest, revokedAt, now time.Time) (pki.Status, error) {
	if !ca.key.works() {
		return pki.Status{}, errCannotSign
	}
	if !a.responder.signing.Allow() {
		return pki.Status{}, errTooManyAsked
	}
	signed, err := ca.SignOCSP(question, revokedAt, now)
	if !ca.key.signed(err) {
		return pki.Status{}, errCannotSign
	}
	return signed, nil
}
