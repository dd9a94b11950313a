// Package health watches a Hub's database and clock, and says whether they let it enroll and revoke.
package health

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

const (
	// A Monitor checks at each checkInterval, and at each retryInterval while the Hub is not ready.
	checkInterval = 5 * time.Second
	retryInterval = time.Second
	// stuckAfter is longer than all of a probe's own time limits, which cannot end a call into a frozen disk.
	stuckAfter = 30 * time.Second
)

var errStuck = fault.Unreachable.Errorf("a check of the database has not ended in %s", stuckAfter).
	Hint("check that the disk which holds the database is not frozen")

// Monitor checks in the background, so that an idle Hub notices trouble and its end, and no caller waits.
type Monitor struct {
	Database ports.DatabaseProbe
	Clock    *Clock

	found           atomic.Pointer[[]problem]
	databaseFailing atomic.Bool
}

type problem struct {
	message.Warning
	unready bool
}

// Run checks until ctx ends. It also does so at once when suspect reports true.
func (m *Monitor) Run(ctx context.Context, suspect func() bool) {
	var last time.Time
	periodic.Every(ctx, retryInterval, func() {
		if time.Since(last) >= checkInterval-retryInterval/2 || m.Ready() != nil || suspect() {
			last = time.Now()
			m.Check(ctx)
		}
	})
}

// Check checks once, and logs each warning when it begins and when it ends.
func (m *Monitor) Check(ctx context.Context) {
	var found []problem
	if err := m.probe(ctx); err != nil {
		found = append(found, databaseProblem(err))
	}
	if m.Clock.check(ctx); ctx.Err() != nil {
		return
	}
	m.report(found)
}

// probe reports a probe that is stuck, and goes on waiting for it.
func (m *Monitor) probe(ctx context.Context) error {
	reported := make(chan struct{})
	timer := time.AfterFunc(stuckAfter, func() {
		defer close(reported)
		m.report([]problem{databaseProblem(errStuck)})
	})
	err := m.Database.Probe(ctx)
	if !timer.Stop() {
		<-reported
	}
	return err
}

// report takes the database's problems, and adds the clock's.
func (m *Monitor) report(found []problem) {
	m.databaseFailing.Store(len(found) > 0)
	found = append(found, m.Clock.problems()...)
	before := m.problems()
	m.found.Store(&found)
	for _, p := range without(found, before) {
		slog.Warn(p.Message, "code", p.Code, "hint", p.Hint)
	}
	for _, p := range without(before, found) {
		slog.Info("a warning has ended", "code", p.Code)
	}
}

func without(all, others []problem) []problem {
	return slices.DeleteFunc(slices.Clone(all), func(p problem) bool {
		return slices.ContainsFunc(others, func(other problem) bool { return other.Code == p.Code })
	})
}

func databaseProblem(err error) problem {
	warn := func(code message.WarningCode) problem {
		return problem{message.Warning{Code: code, Message: err.Error(), Hint: fault.HintOf(err)}, true}
	}
	switch {
	case errors.Is(err, ports.ErrDiskFull):
		return warn("database_full")
	case errors.Is(err, ports.ErrReadOnly):
		return warn("database_read_only")
	case errors.Is(err, ports.ErrStalled):
		return warn("database_locked")
	case errors.Is(err, ports.ErrDamaged):
		return warn("database_damaged")
	case errors.Is(err, ports.ErrReplaced):
		return warn("database_replaced")
	case errors.Is(err, ports.ErrPooler):
		return warn("database_pooler")
	}
	return warn("database_unavailable")
}

func (m *Monitor) problems() []problem {
	if found := m.found.Load(); found != nil {
		return *found
	}
	return nil
}

// Warnings are those of the last check.
func (m *Monitor) Warnings() (warnings []message.Warning) {
	for _, p := range m.problems() {
		warnings = append(warnings, p.Warning)
	}
	return warnings
}

// DatabaseFailing reports whether the last check could not write to the database.
func (m *Monitor) DatabaseFailing() bool { return m.databaseFailing.Load() }

// Ready names only a warning's code, since anyone may ask.
func (m *Monitor) Ready() error {
	for _, p := range m.problems() {
		if p.unready {
			return fmt.Errorf("the Hub warns of %s", p.Code)
		}
	}
	return nil
}
