package svids

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"cyphers.example/scout/domain/workload"
)

const (
	// recheckInterval is the longest time between manifests. A few changes have no version, such as a Hub's new name.
	recheckInterval = 6 * time.Hour
	// minPause bounds the rate of requests, whatever the Hub sends.
	minPause = 200 * time.Millisecond
	// lagPause is how long one Hub of a cluster is given to learn what another has announced.
	lagPause = 2 * time.Second
)

// schedule decides when the Hub is next asked, apart from the renewals. Its times are of Uptime.
type schedule struct {
	// heard are the last versions that a Hub named, and told is set if that was since the last fetch began.
	heard workload.Versions
	told  bool
	next  time.Duration
	// blocked follows a fetch that reached no Hub that answers, and holds back every request.
	// incomplete follows one that failed only in part, and holds back no renewal.
	blocked, incomplete backoff
	// boot moves when the wall clock steps.
	boot time.Time
}

// Heard takes the versions of a notice or a heartbeat's reply, in which 0 means "not known". It does not block.
func (k *Keeper) Heard(v workload.Versions) {
	if v.Rules == 0 {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.hear(v)
}

// Checked takes what the Hub said at a check of the host's own identity. Unlike in a notice, no rules means none.
func (k *Keeper) Checked(rules, assignments int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if rules != 0 || k.seen.Rules != 0 {
		k.hear(workload.Versions{Rules: rules, Assignments: assignments})
	} else if !k.known && !k.schedule.told {
		k.known = true
		k.publish()
	}
}

// Reconnected suggests that a Hub which could not be reached is back.
func (k *Keeper) Reconnected() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.schedule.blocked.cut()
	if k.schedule.blocked.failures > 0 {
		wake(k.wakeFetch)
	}
}

func (k *Keeper) hear(v workload.Versions) {
	s := &k.schedule
	v.Assignments, v.Bundle, v.CRL = cmp.Or(v.Assignments, s.heard.Assignments), cmp.Or(v.Bundle, s.heard.Bundle), cmp.Or(v.CRL, s.heard.CRL)
	if v == s.heard { // any retry is already set
		return
	}
	if s.heard = v; k.behind() {
		s.told = true
		s.blocked.cut()
		wake(k.wakeFetch)
	}
}

// behind takes a lower number for news too, since a restored Hub has lower ones.
func (k *Keeper) behind() bool {
	heard, seen := k.schedule.heard, k.seen
	differs := func(heard, seen int64) bool { return heard != 0 && heard != seen }
	return heard.Rules != seen.Rules || differs(heard.Assignments, seen.Assignments) ||
		len(k.entries) > 0 && (differs(heard.Bundle, seen.Bundle) || differs(heard.CRL, seen.CRL))
}

// overtaken reports whether other rules or assignments were named during a fetch.
func (k *Keeper) overtaken() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	heard := k.schedule.heard
	return k.schedule.told && (heard.Rules > k.seen.Rules || heard.Assignments > k.seen.Assignments)
}

func (k *Keeper) keepFetching(ctx context.Context) {
	last, _ := k.cfg.Host.Identity()
	for ctx.Err() == nil {
		host, changed := k.cfg.Host.Identity()
		// A new key may be attested or not, and a new signer has signed the bundle again.
		renewed := !host.Cert.Equal(last.Cert) || host.State.SignerKey != last.State.SignerKey
		last = host
		if host.Cert == nil {
			sleep(ctx, never, nil, changed)
		} else if pause := k.untilFetch(renewed); pause > 0 {
			sleep(ctx, min(pause, pollInterval), k.wakeFetch, changed)
		} else {
			k.fetch(ctx)
			sleep(ctx, minPause, nil, nil)
		}
	}
}

func (k *Keeper) untilFetch(renewed bool) time.Duration {
	now, uptime := k.cfg.Now(), k.cfg.Uptime()
	k.mu.Lock()
	defer k.mu.Unlock()
	s := &k.schedule
	boot := now.Round(0).Add(-uptime)
	stepped := !s.boot.IsZero() && boot.Sub(s.boot).Abs() > maxSkew
	s.boot = boot
	if renewed && k.seen.Rules != 0 {
		s.next = 0
	}
	if renewed || stepped {
		s.blocked.cut()
	}
	wait := s.next - uptime
	if s.told && k.behind() {
		wait = 0
	}
	for _, e := range k.entries {
		if stepped {
			e.heldUntil = 0
			e.retry.cut()
		}
		if wait = min(wait, e.untilDue(now, uptime)); e.failure != nil && e.untilNeeded(now, uptime) > 0 {
			wait = 0 // that fetch ends the warning
		}
	}
	return max(wait, s.blocked.until-uptime)
}

// reschedule follows a fetch. It reports the warning, which is nil if all is well.
func (k *Keeper) reschedule(blocking, partial error, wasTold bool) error {
	s, now, uptime, limit := &k.schedule, k.cfg.Now(), k.cfg.Uptime(), maxRetryPause
	for _, e := range k.entries {
		limit = min(limit, e.retryLimit())
		if e.untilNeeded(now, uptime) > 0 { // as after a step of the clock
			e.failure, e.retry = nil, backoff{}
		} else if blocking != nil {
			e.failure = blocking
		}
	}
	if blocking != nil {
		s.blocked.failed(blocking, limit, uptime)
		s.next = 0
		return blocking
	}
	s.blocked = backoff{}
	if partial != nil {
		s.incomplete.failed(partial, limit, uptime)
		s.next = s.incomplete.until
	} else {
		s.incomplete, s.next = backoff{}, k.nextRecheck(uptime)
	}
	if partial == nil && !s.told {
		if wasTold && k.behind() {
			s.next = uptime + lagPause
		} else {
			s.heard = k.seen
		}
	}
	for _, e := range k.entries {
		partial = cmp.Or(partial, e.failure)
	}
	return partial
}

func (k *Keeper) nextRecheck(uptime time.Duration) time.Duration {
	if k.seen.Rules == 0 {
		return never
	}
	return uptime + recheckInterval - rand.N(recheckInterval/2)
}
