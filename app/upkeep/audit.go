package upkeep

import (
	"context"
	"iter"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
)

// Events lists the audit events that match, oldest first.
func (s *Service) Events(ctx context.Context, filter audit.Filter) iter.Seq2[audit.Event, error] {
	if filter.Limit < 0 {
		return func(yield func(audit.Event, error) bool) {
			yield(audit.Event{}, fault.Usage.Errorf("the limit cannot be %d", filter.Limit).Hint("give a number of events, or 0 for all"))
		}
	}
	return s.config.Store.Events(ctx, filter)
}
