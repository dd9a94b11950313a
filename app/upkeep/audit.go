package upkeep

import (
	"context"
	"iter"
	"log/slog"
	"time"

	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
)

const sweepInterval = time.Minute

// Events lists the audit events that match, oldest first.
func (s *Service) Events(ctx context.Context, filter audit.Filter) iter.Seq2[audit.Event, error] {
	if filter.Limit < 0 {
		return func(yield func(audit.Event, error) bool) {
			yield(audit.Event{}, fault.Usage.Errorf("the limit cannot be %d", filter.Limit).Hint("give a number of events, or 0 for all"))
		}
	}
	return s.config.Store.Events(ctx, filter)
}

// Run deletes audit events as they pass their retention, until ctx ends. It sweeps each
// minute, and at once when the retention changes.
func (s *Service) Run(ctx context.Context) {
	var (
		last  time.Time
		swept span.Span
	)
	periodic.Every(ctx, time.Second, func() {
		retention := s.Settings().AuditRetention
		if retention == swept && time.Since(last) < min(sweepInterval, retention.Duration()) {
			return
		}
		last, swept = time.Now(), retention
		if err := s.config.Store.ForgetEvents(ctx, s.config.Now().Add(-retention.Duration())); err != nil && ctx.Err() == nil {
			slog.Warn("cannot delete old audit events yet", "error", err)
		}
	})
}
