package agent

import (
	"context"
	"crypto/x509"
	"sync"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
)

// stuckAfter is longer than any check, whose every step has a timeout.
const stuckAfter = 30 * time.Minute

// schedule decides when the next check is. Its times are of Uptime, which counts a host's sleep
// and ignores steps of the clock.
type schedule struct {
	cfg     *Config
	wake    signal
	stuckAt watched[time.Time]

	// Only run uses these.
	next     time.Duration
	failures int
	cert     *x509.Certificate // the one that next was set for
	boot     time.Time         // moves when the wall clock steps

	mu        sync.Mutex
	requested bool          // something failed that a check repeats
	hubErr    error         // why the Hub could not be asked
	hubBack   bool          // it has answered since, so the backoff can end
	newCA     bool          // the successions lead to another CA, so a rotation is due
	holdUntil time.Duration // no check rotates before this
}

// run checks at start, once per interval, as soon as rotation is due, and again after a failure.
func (s *schedule) run(ctx context.Context, current func() *verifiedIdentity, check func(context.Context) error) {
	s.next, s.failures, s.cert = 0, 0, current().Cert
	for ctx.Err() == nil {
		s.expectProgress(0)
		if pause := s.untilCheck(current()); pause > 0 {
			sleep(ctx, min(pause, pollInterval), s.wake)
			continue
		}
		s.change(func() { s.requested = false })
		err := check(ctx)
		s.checked(current().Cert, err)
	}
}

func (s *schedule) checked(cert *x509.Certificate, err error) {
	pause := pki.ValidityOf(cert).CheckInterval()
	if err == nil {
		s.failures = 0
	} else {
		doublings := s.failures
		if fault.CodeOf(err) == fault.ApprovalRequired {
			doublings /= 4 // an approval that comes soon is noticed soon
		}
		pause = min(pause, backoff(doublings, maxRetryPause, err))
		s.failures++
	}
	s.next, s.cert = s.cfg.Uptime()+pause, cert
}

func (s *schedule) untilCheck(id *verifiedIdentity) time.Duration {
	if id.Cert != s.cert { // an operator's rotation counts as a check
		s.checked(id.Cert, nil)
	}
	now, uptime := s.cfg.Now(), s.cfg.Uptime()
	boot := now.Round(0).Add(-uptime)
	s.mu.Lock()
	defer s.mu.Unlock()
	mayHaveHealed := s.hubBack || boot.Sub(s.boot).Abs() > pollInterval
	s.boot, s.hubBack = boot, false

	switch {
	case s.failures > 0 && !mayHaveHealed:
		return s.next - uptime
	case s.failures > 0 || s.requested || s.hubErr != nil:
		return 0
	case id.due(now) || s.newCA:
		return min(s.next, s.holdUntil) - uptime
	}
	return min(s.next-uptime, max(rotateAfter(id.Cert).Sub(now), s.holdUntil-uptime))
}

func (s *schedule) change(apply func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	apply()
	trySend(s.wake, struct{}{})
}

// requestCheck asks for a check at once, or when the backoff ends.
func (s *schedule) requestCheck() { s.change(func() { s.requested = true }) }

func (s *schedule) hubDialed(err error, newCA bool) {
	s.change(func() { s.hubErr, s.newCA = err, newCA })
}

func (s *schedule) enrollPortAnswered() {
	s.change(func() { s.hubBack = s.hubBack || s.hubErr != nil })
}

// brokerAnswered suggests that the enrollment port is back too, unless that has asked for a pause.
func (s *schedule) brokerAnswered() {
	s.change(func() { s.hubBack = s.hubBack || s.hubErr != nil && fault.RetryAfterOf(s.hubErr) == 0 })
}

// filesRestored ends the backoff of checks, which may have failed for want of the directory.
func (s *schedule) filesRestored() { s.change(func() { s.hubBack = true }) }

// holdRotation keeps a wrong clock, by which every certificate is due, from causing a loop of rotations.
func (s *schedule) holdRotation(pause time.Duration) {
	s.change(func() { s.holdUntil = s.cfg.Uptime() + pause })
}

func (s *schedule) holdsRotation() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.holdUntil > s.cfg.Uptime()
}

// expectProgress says that Run is stuck unless it calls again within a pause and stuckAfter.
func (s *schedule) expectProgress(pause time.Duration) {
	s.stuckAt.set(time.Now().Add(pause + stuckAfter))
}
