package svids

import (
	"bytes"
	"context"
	"slices"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
)

// Status is one identity in `scout status`. The JSON names are a public contract.
type Status struct {
	Name workload.Name `json:"name"`
	ID   string        `json:"spiffe_id"`
	// These are absent until it has a certificate.
	Serial     pki.Serial `json:"serial,omitzero"`
	NotAfter   time.Time  `json:"not_after,omitzero"`
	RenewAfter time.Time  `json:"renew_after,omitzero"`
}

// Status waits for nothing. InMemory says why the keys will not last through a restart, if their store is the cause.
func (k *Keeper) Status() (identities []Status, inMemory error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.statuses) == 0 {
		return nil, nil
	}
	return slices.Clone(k.statuses), k.inMemory
}

// FirstExpiry ends the time for which the host can do without its Hub. It is zero if there is no certificate.
func FirstExpiry(identities []Status) (first time.Time) {
	for _, id := range identities {
		if !id.NotAfter.IsZero() && (first.IsZero() || id.NotAfter.Before(first)) {
			first = id.NotAfter
		}
	}
	return first
}

// publish shows the state as it is now to callers, to status and to the loop that saves. The caller holds mu.
func (k *Keeper) publish() {
	now := k.cfg.Now()
	next := &workload.Snapshot{Ready: k.known, Bundle: k.trust.bundle, CRLs: k.trust.CRLs}
	k.statuses = nil
	for _, e := range k.entries {
		svid, status := workload.SVID{Identity: e.Identity}, Status{Name: e.Name, ID: e.ID.String()}
		if e.hasCertificate() {
			status.Serial, status.NotAfter, status.RenewAfter = pki.SerialOf(e.chain[0]), e.chain[0].NotAfter, workload.RenewAfter(e.chain[0])
		}
		if e.serves(now) {
			svid.Chain, svid.Key = e.chain, e.key
		}
		next.SVIDs, k.statuses = append(next.SVIDs, svid), append(k.statuses, status)
	}
	k.cfg.Warn(message.WorkloadRenewalOverdue, k.overdue(now))
	k.held = k.seen
	k.held.Bundle = next.Bundle.Version
	if last := k.snapshot; !sameSnapshot(last, next) {
		close(k.changed)
		k.snapshot, k.changed = next, make(chan struct{})
		if last.Bundle.Version != next.Bundle.Version || len(last.SVIDs) != len(next.SVIDs) {
			k.cfg.Changed()
		}
	}
	if k.edited {
		k.edited, k.unsaved = false, true
		wake(k.wakeSave)
	}
	wake(k.wakeClock)
}

func sameSnapshot(a, b *workload.Snapshot) bool {
	return a.Ready == b.Ready && a.Bundle.Version == b.Bundle.Version && slices.EqualFunc(a.Bundle.Anchors, b.Bundle.Anchors, bytes.Equal) &&
		slices.EqualFunc(a.CRLs, b.CRLs, bytes.Equal) &&
		slices.EqualFunc(a.SVIDs, b.SVIDs, func(a, b workload.SVID) bool { return slices.Equal(a.Chain, b.Chain) && a.Digest() == b.Digest() })
}

// overdue names the identity that is worst off.
func (k *Keeper) overdue(now time.Time) error {
	const hint = "Scout renews it by itself when it can reach the Hub; the warning workload_update_failed says what stops it"
	var worst *entry
	uptime := k.cfg.Uptime()
	for _, e := range k.entries {
		switch {
		case e.hasCertificate() && startsLater(e.chain[0], now):
			return fault.Trust.Errorf("the certificate of the workload %s is not valid until %s by this host's clock", e.Name,
				e.chain[0].NotBefore.UTC().Format(time.RFC3339)).Hint(clockHint)
		case e.untilOverdue(now, uptime) > 0:
		case !e.hasCertificate():
			return fault.Unreachable.Errorf("the workload %s has no certificate", e.Name).Hint(hint)
		case worst == nil || e.chain[0].NotAfter.Before(worst.chain[0].NotAfter):
			worst = e
		}
	}
	if worst == nil {
		return nil
	}
	end := worst.chain[0].NotAfter.UTC().Format(time.RFC3339)
	if !worst.serves(now) {
		return fault.Unreachable.Errorf("the certificate of the workload %s expired at %s", worst.Name, end).Hint(hint)
	}
	return fault.Unreachable.Errorf("the workload %s is overdue for renewal, and its certificate ends at %s", worst.Name, end).Hint(hint)
}

// followClock publishes when a certificate becomes overdue or expires, or is valid again after a step of the clock.
func (k *Keeper) followClock(ctx context.Context) {
	for last := -1; ctx.Err() == nil; {
		now, uptime, pause := k.cfg.Now(), k.cfg.Uptime(), never
		k.mu.Lock()
		passed := 0
		for _, e := range k.entries {
			pause = min(pause, pollInterval)
			e.tokens.dropStale(now, uptime)
			if !e.hasCertificate() {
				continue
			}
			if startsLater(e.chain[0], now) {
				passed++
			}
			for _, until := range []time.Duration{e.untilOverdue(now, uptime), e.chain[0].NotAfter.Sub(now)} {
				if until > 0 {
					pause = min(pause, until)
				} else {
					passed++
				}
			}
		}
		if passed > 0 || last != 0 {
			k.publish()
			<-k.wakeClock // publish has just filled it, and only this loop reads it
		}
		last = passed
		k.mu.Unlock()
		sleep(ctx, pause, k.wakeClock, nil)
	}
}
