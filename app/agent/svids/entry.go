package svids

import (
	"crypto"
	"crypto/x509"
	"time"

	"cyphers.example/scout/domain/workload"
)

// maxSkew is how far in the future a certificate may start before it counts as made by a wrong clock.
const maxSkew = time.Minute

// entry is one identity. Its Identity never changes, and Keeper.mu guards the rest.
type entry struct {
	workload.Identity
	chain []*x509.Certificate
	key   crypto.Signer
	// locked is set while the certificate's key is only on the disk.
	locked bool
	// given has the highest rules and assignments under which the Hub gave this identity. One that a restored
	// Hub gave has low ones, so it ends when that Hub gets its lost assignments back.
	given workload.Versions
	// disputed is set while the Hub does not give this identity, and has no newer rules or assignments.
	disputed bool
	// replace is set if the Hub could not revoke the certificate, or the bundle no longer has its CA.
	replace bool

	// These are of Uptime. renewBy counts if the clock is set back, and heldUntil keeps a clock that
	// is ahead from causing a loop of renewals.
	renewBy, heldUntil time.Duration
	retry              backoff
	// failure is that of the last try.
	failure error

	tokens tokenCache
}

func (e *entry) hasCertificate() bool { return e.chain != nil && !e.locked }

func (e *entry) serves(now time.Time) bool {
	return e.hasCertificate() && now.Before(e.chain[0].NotAfter)
}

// startsLater reports whether a certificate is dated by a clock that is ahead of this host's.
func startsLater(leaf *x509.Certificate, now time.Time) bool {
	return leaf.NotBefore.Sub(now) > maxSkew
}

// prefersHeldTo keeps a certificate that is good by both clocks in place of one that is good only by the Hub's.
// If the held one is not due by this clock, it is this clock that has lost time.
func (e *entry) prefersHeldTo(next *x509.Certificate, now time.Time) bool {
	return startsLater(next, now) && e.serves(now) && !e.replace &&
		!now.Before(workload.RenewAfter(e.chain[0])) && e.chain[0].NotAfter.Sub(next.NotBefore) > e.life()/4
}

// hold is the least time between two certificates that a wrong clock makes due.
func (e *entry) hold() time.Duration { return min(max(e.life()/10, time.Second), time.Hour) }

// life is the certificate's, which is less than the rule's near the end of its CA.
func (e *entry) life() time.Duration { return e.chain[0].NotAfter.Sub(e.chain[0].NotBefore) }

func (e *entry) install(chain []*x509.Certificate, key crypto.Signer, uptime time.Duration) {
	e.chain, e.key, e.locked, e.replace, e.retry, e.failure = chain, key, false, false, backoff{}, nil
	e.renewBy, e.heldUntil = uptime+e.life()/3, uptime+e.hold()
}

// untilRenewal is negative once a third of the life has gone, by either clock.
func (e *entry) untilRenewal(now time.Time, uptime time.Duration) time.Duration {
	return min(workload.RenewAfter(e.chain[0]).Sub(now), e.renewBy-uptime)
}

// untilNeeded is the time until a new certificate is wanted.
func (e *entry) untilNeeded(now time.Time, uptime time.Duration) time.Duration {
	switch {
	case e.disputed:
		return never
	case !e.hasCertificate() || e.replace:
		return 0
	case startsLater(e.chain[0], now):
		return e.heldUntil - uptime
	}
	return max(e.untilRenewal(now, uptime), e.heldUntil-uptime)
}

// untilDue is the time to the next request for one.
func (e *entry) untilDue(now time.Time, uptime time.Duration) time.Duration {
	return max(e.untilNeeded(now, uptime), e.retry.until-uptime)
}

// untilOverdue leaves time for a few retries. An identity with no certificate is overdue once a try has failed.
func (e *entry) untilOverdue(now time.Time, uptime time.Duration) time.Duration {
	switch {
	case e.hasCertificate():
		return e.untilRenewal(now, uptime) + min(e.life()/4, time.Hour)
	case e.failure != nil:
		return 0
	}
	return never
}

// retryLimit gives a short life many tries.
func (e *entry) retryLimit() time.Duration { return min(e.Life.Duration()/10, maxRetryPause) }
