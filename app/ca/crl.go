package ca

import (
	"context"
	"errors"
	"slices"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
)

// crlRecord is the last CRL number that any Hub has used.
type crlRecord struct {
	Number int64 `json:"number"`
}

// crl is a signed list, with what is needed to tell whether it still says all there is to say.
type crl struct {
	pki.Status
	serials map[pki.Serial]bool
	// changes is the store's counter from before the list was last found complete.
	changes int64
	// incomplete is set once a revocation is known that the list lacks.
	incomplete bool
}

// longCRL is the length from which a list is dear to sign.
const longCRL = 1000

// resting reports whether a long list is too new to be signed again unasked. Otherwise pruning
// a large fleet would sign it after every batch. Whoever asks for it still gets every revocation.
func (list *crl) resting(now time.Time) bool {
	return list != nil && len(list.serials) >= longCRL && !aged(list.SignedAt, now, glanceInterval)
}

var errNoSuchCA = fault.Usage.Errorf("this Hub serves no such CA").Code(fault.NotFound).
	Hint("a certificate names its own CRL and OCSP addresses; a retired CA has none")

// Certificates are the chains of the CAs that are not retired, the current CA's first, as PEM.
func (a *Authority) Certificates() []byte {
	v := a.view.Load()
	certs := slices.Clone(v.current.Chain)
	for _, ca := range v.cas {
		for _, cert := range ca.Chain {
			if !slices.ContainsFunc(certs, cert.Equal) {
				certs = append(certs, cert)
			}
		}
	}
	return pki.EncodeCertificates(certs...)
}

// CRL returns a CA's revocation list as DER, with every revocation made so far. While the
// database is away it returns the last one for as long as that is current, unless a look at it was put off.
func (a *Authority) CRL(ctx context.Context, pin pki.Fingerprint) ([]byte, error) {
	ca := a.view.Load().ca(pin)
	if ca == nil {
		return nil, errNoSuchCA
	}
	// Run reports what fails.
	if unread(a.renewCRL(ctx, ca, publicPatience)) && ca.crlPutOff.Load() {
		return nil, errCannotSign
	}
	if list := ca.crl.Load(); list != nil && !list.incomplete && list.Current(a.config.Now()) {
		return list.DER, nil
	}
	return nil, errCannotSign
}

// unread reports whether renewCRL may have failed before it learned what is revoked.
func unread(err error) bool { return err != nil && !errors.Is(err, errCannotSign) }

func (a *Authority) renewCRLUnlessResting(ctx context.Context, ca *issuing) error {
	if ca.crl.Load().resting(a.config.Now()) {
		ca.crlPutOff.Store(true)
		return nil
	}
	err := a.renewCRL(ctx, ca, storeTimeout)
	if !unread(err) {
		ca.crlPutOff.Store(false)
	}
	return err
}

// renewCRL signs only if the list has changed or aged, however often it is called.
func (a *Authority) renewCRL(ctx context.Context, ca *issuing, patience time.Duration) error {
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case ca.listing <- struct{}{}:
		defer func() { <-ca.listing }()
	case <-waiting.Done():
		return waiting.Err()
	}
	changes, err := a.config.Store.Changes(waiting)
	if err != nil {
		return err
	}
	held, now := ca.crl.Load(), a.config.Now()
	fresh := held != nil && !held.incomplete && !aged(held.SignedAt, now, statusInterval)
	if fresh && held.changes == changes {
		return nil
	}
	if (held == nil || held.incomplete || held.changes == changes) && !ca.key.works() {
		return errCannotSign // and reading the list would tell nothing new
	}
	// The list is for everyone, so it is finished even if whoever asked has left.
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), policyTimeout)
	defer cancel()
	revoked, err := a.config.Store.Revoked(ctx, ca.pin, now)
	if err != nil {
		return err
	}
	if held != nil {
		incomplete := slices.ContainsFunc(revoked, func(r pki.Revocation) bool { return !held.serials[r.Serial] })
		ca.crl.Store(&crl{Status: held.Status, serials: held.serials, changes: changes, incomplete: incomplete})
		if fresh && !incomplete {
			return nil
		}
	}
	return a.signCRL(ctx, ca, revoked, changes)
}

// signCRL numbers the list from the database, which orders it among all Hubs', and from the
// clock, which carries the order over a restore.
func (a *Authority) signCRL(ctx context.Context, ca *issuing, revoked []pki.Revocation, changes int64) error {
	next := &crl{serials: make(map[pki.Serial]bool, len(revoked)), changes: changes}
	for _, entry := range revoked {
		next.serials[entry.Serial] = true
	}
	err := a.crlNumber.Update(ctx, func(last *crlRecord) (_ []audit.Event, err error) {
		if !ca.key.works() {
			return nil, errCannotSign
		}
		now := a.config.Now()
		last.Number = max(last.Number+1, now.UnixMilli())
		if next.Status, err = ca.SignCRL(revoked, last.Number, now); !ca.key.signed(err) {
			return nil, errCannotSign
		}
		return nil, nil
	})
	if err == nil {
		ca.crl.Store(next)
	}
	return err
}
