package ca

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/pki"
)

// longCRL is the length from which a CRL is expensive to sign.
const longCRL = 1000

// crlRecord is the last CRL number that any Hub has used.
type crlRecord struct {
	Number int64 `json:"number"`
}

// crlCache is one CA's latest CRL.
type crlCache struct {
	atomic.Pointer[crl]
	renewing *semaphore.Weighted
	// postponed is set while the database may hold revocations that nobody has compared with the CRL.
	postponed atomic.Bool
}

// crl is a signed list, with what is needed to tell whether it is still complete.
type crl struct {
	pki.Status
	serials map[pki.Serial]bool
	// changes is the store's counter from before the list was last compared with the database.
	changes int64
	// incomplete is set once a revocation is known that the list lacks.
	incomplete bool
}

// CRL returns a CA's revocation list as DER, with every revocation made so far. While the database
// is unreachable it returns the last list, if that is current and no renewal of it was postponed.
func (r *Revocation) CRL(ctx context.Context, pin pki.Fingerprint) ([]byte, error) {
	ca := r.source.view().ca(pin)
	if ca == nil {
		return nil, errNoSuchCA
	}
	if isStoreError(r.renewCRL(ctx, ca, publicTimeout)) && ca.crl.postponed.Load() {
		return nil, errCannotSign
	}
	if list := ca.crl.Load(); list != nil && !list.incomplete && list.Current(r.source.now()) {
		return list.DER, nil
	}
	return nil, errCannotSign
}

func isStoreError(err error) bool { return err != nil && !errors.Is(err, errCannotSign) }

// refreshCRL is the background renewal. It postpones a long list that was just signed, or pruning
// a large fleet would sign it after every batch. A request for the list still renews it at once.
func (r *Revocation) refreshCRL(ctx context.Context, ca *issuer) error {
	if list := ca.crl.Load(); list != nil && len(list.serials) >= longCRL && !elapsed(list.SignedAt, r.source.now(), pollInterval) {
		ca.crl.postponed.Store(true)
		return nil
	}
	err := r.renewCRL(ctx, ca, storeTimeout)
	if !isStoreError(err) {
		ca.crl.postponed.Store(false)
	}
	return err
}

// renewCRL signs only if the list has changed or aged, however often it is called.
func (r *Revocation) renewCRL(ctx context.Context, ca *issuer, timeout time.Duration) error {
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := ca.crl.renewing.Acquire(waiting, 1); err != nil {
		return err
	}
	defer ca.crl.renewing.Release(1)
	changes, err := r.store.Changes(waiting)
	if err != nil {
		return err
	}
	last, now := ca.crl.Load(), r.source.now()
	fresh := last != nil && !last.incomplete && !elapsed(last.SignedAt, now, resignInterval)
	if fresh && last.changes == changes {
		return nil
	}
	// Without a working key, the database is read only to learn whether the last list may still be served.
	if (last == nil || last.incomplete || last.changes == changes) && !ca.key.works() {
		return errCannotSign
	}
	// Other clients need the list too, so finish it even if this one has left.
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), signTimeout)
	defer cancel()
	// Reading a long list can outlast a client's wait, and that client must not get the last one instead.
	if last != nil && last.changes != changes {
		ca.crl.postponed.Store(true)
	}
	revoked, err := r.store.Revoked(ctx, ca.pin, now)
	if err != nil {
		return err
	}
	if last != nil {
		incomplete := slices.ContainsFunc(revoked, func(entry pki.Revocation) bool { return !last.serials[entry.Serial] })
		ca.crl.Store(&crl{Status: last.Status, serials: last.serials, changes: changes, incomplete: incomplete})
		ca.crl.postponed.Store(false)
		if fresh && !incomplete {
			return nil
		}
	}
	return r.signCRL(ctx, ca, revoked, changes)
}

// signCRL takes the list's number from the database, so that it rises across Hubs. The number
// is at least the time in milliseconds, so that it also rises after a restore.
func (r *Revocation) signCRL(ctx context.Context, ca *issuer, revoked []pki.Revocation, changes int64) error {
	next := &crl{serials: make(map[pki.Serial]bool, len(revoked)), changes: changes}
	for _, entry := range revoked {
		next.serials[entry.Serial] = true
	}
	err := r.crlNumber.Update(ctx, func(last *crlRecord) (_ []audit.Event, err error) {
		if !ca.key.works() {
			return nil, errCannotSign
		}
		now := r.source.now()
		last.Number = max(last.Number+1, r.source.earliest().UnixMilli())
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
