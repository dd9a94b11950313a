package agent

import (
	"context"
	"crypto/x509"
	"time"

	"cyphers.example/scout/domain/fault"
)

// schedule says when the next check is. It goes by Uptime, so sleep counts and steps do not.
type schedule struct {
	next     time.Duration
	failures int
	// What the schedule was made for: a certificate, and a setting of the wall clock.
	cert *x509.Certificate
	boot time.Time
}

// keepUp checks at start, once per interval, as soon as rotation is due, and again after a failure.
func (a *Agent) keepUp(ctx context.Context) {
	s := schedule{cert: a.held.Load().Cert}
	for ctx.Err() == nil {
		a.tick()
		pause := a.untilCheck(&s)
		if pause <= 0 {
			err := a.Check(ctx)
			s.record(a.held.Load(), a.cfg.Uptime(), err)
			continue
		}
		select {
		case signed := <-a.offers:
			a.takePushed(ctx, signed)
		case <-a.wake:
		case <-time.After(min(pause, glance)):
		case <-ctx.Done():
		}
	}
}

func (s *schedule) record(h *held, uptime time.Duration, err error) {
	pause := h.validity().CheckInterval()
	if err == nil {
		s.failures = 0
	} else {
		pause = min(pause, backoff(s.failures, maxRetryPause, err))
		s.failures++
	}
	s.next, s.cert = uptime+pause, h.Cert
}

func (a *Agent) untilCheck(s *schedule) time.Duration {
	h, now, uptime := a.held.Load(), a.cfg.Now(), a.cfg.Uptime()
	if h.Cert != s.cert { // someone asked for a rotation, which was a check too
		s.record(h, uptime, nil)
	}
	boot := now.Round(0).Add(-uptime)
	stepped := boot.Sub(s.boot).Abs() > glance
	s.boot = boot
	back := a.retryNow.Swap(false)

	switch {
	case s.failures > 0 && (stepped || back): // the trouble may be over
		return 0
	case s.failures > 0:
		return s.next - uptime
	case a.health.has(StorageFailed, CleanupFailed, ExportFailed, HubUnavailable, KeyStoreFailed):
		return 0
	case h.due(now) || a.moving.Load():
		return min(s.next-uptime, a.restLeft())
	}
	return min(s.next-uptime, max(h.rotateAfter().Sub(now), a.restLeft()))
}

// hubIsBack takes a NATS connection as a sign that the enrollment port is worth another try.
func (a *Agent) hubIsBack() {
	if cause := a.health.cause(HubUnavailable); cause != nil && fault.RetryAfterOf(cause) == 0 {
		a.retryNow.Store(true)
		a.wake.raise()
	}
}

func (a *Agent) restLeft() time.Duration {
	return time.Duration(a.restUntil.Load()) - a.cfg.Uptime()
}
