package joining

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/ports"
)

const (
	forgetInterval = time.Minute
	// runningInterval is how often a Hub records that it runs. After maxGap with no record, or a step of the clock
	// that large, every agent's time unseen starts again.
	runningInterval = 15 * time.Second
	maxGap          = time.Minute
	// timeToReturn is two of the longest intervals between a host's checks. After a break, a longer --forget-after
	// waits only this long, or Hubs that stop now and then would never forget.
	timeToReturn = 12 * time.Hour
)

// Run forgets unseen agents, and records that this Hub runs, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	every := func(interval time.Duration, what string, work func(context.Context) error) {
		loops.Go(func() {
			periodic.Every(ctx, interval, func() {
				if err := work(ctx); err != nil && ctx.Err() == nil {
					slog.Warn("cannot "+what+" yet", "error", err)
				}
			})
		})
	}
	every(forgetInterval, "forget unseen agents", s.Forget)
	every(runningInterval, "record that this Hub runs", s.NoteRunning)
}

// Forget prunes the agents that have been unseen for their rule's time. Agents that were seen by a clock that
// was behind look long unseen once it is set right, so after any break the hosts first get time to return.
func (s *Service) Forget(ctx context.Context) error {
	rules, err := s.rules(ctx)
	if err != nil || len(rules) == 0 {
		return err
	}
	now := s.config.Now()
	since, err := s.config.Store.RunningSince(ctx, now, maxGap)
	if err != nil {
		return err
	}
	for _, rule := range rules {
		if rule.ForgetAfter != 0 && now.Sub(since) >= min(rule.ForgetAfter.Duration(), timeToReturn) {
			err = errors.Join(err, s.config.Fleet.Forget(ctx, rule.Name, rule.ForgetAfter))
		}
	}
	return err
}

// NoteRunning records that this Hub runs, if a rule forgets agents or allows a rejoin.
func (s *Service) NoteRunning(ctx context.Context) error {
	rules, err := s.rules(ctx)
	for _, rule := range rules {
		if rule.ForgetAfter != 0 || rule.OIDC != nil && rule.OIDC.RejoinAfter != 0 {
			return s.config.Store.NoteRunning(ctx, s.config.Now(), maxGap)
		}
	}
	return err
}

// unseen measures for how long no port has seen an agent, while Hubs were running without a break.
func (s *Service) unseen(ctx context.Context) func(identity.AgentID) (time.Duration, error) {
	return func(id identity.AgentID) (time.Duration, error) {
		now := s.config.Now()
		since, err := s.config.Store.RunningSince(ctx, now, maxGap)
		if err != nil {
			return 0, err
		}
		for entry, err := range s.config.Store.Members(ctx, ports.AgentFilter{ID: id}) {
			if err != nil || s.config.Fleet.Connected(entry.Agent) {
				return 0, err
			}
			return min(now.Sub(since), now.Sub(entry.LastSeen())), nil
		}
		return 0, nil
	}
}
