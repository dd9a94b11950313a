package joining

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/ports"
)

// Bar is an instance that may not join, with the revoked agent that had it.
type Bar struct {
	lineage.Joined
	Agent identity.AgentID `json:"agent_id"`
	// Name is empty once the agent is pruned.
	Name      string    `json:"name"`
	RevokedAt time.Time `json:"revoked_at"`
}

// Bars lists the barred instances.
func (s *Service) Bars(ctx context.Context) ([]Bar, error) {
	agents, err := s.config.Store.Barring(ctx)
	bars := []Bar{}
	for _, agent := range agents {
		bar := Bar{agent.Joined, agent.ID, agent.Name, agent.RevokedAt}
		if bar.Instance != "" {
			bars = append(bars, bar)
		}
		if chip := lineage.Instance(agent.Chip.Hex()); !agent.Chip.IsZero() && chip != bar.Instance {
			bar.Joined = lineage.Joined{Instance: chip}
			bars = append(bars, bar)
		}
	}
	return bars, err
}

// Unbar lets an instance join again, as a new agent. It is given by its hash, or by its revoked agent's id or name.
func (s *Service) Unbar(ctx context.Context, by audit.Origin, which string) (Bar, error) {
	bars, err := s.Bars(ctx)
	if err != nil {
		return Bar{}, err
	}
	which = strings.TrimSpace(which)
	notBarred := fault.Usage.Errorf("no barred instance or its agent is called %.80q", which).Code(fault.NotFound).Hint("`scout-hub join bars` shows them")
	// A name comes last, because a host may have chosen another's id as its own name.
	i := slices.IndexFunc(bars, func(bar Bar) bool {
		return string(bar.Agent) == which || string(bar.Instance) == strings.TrimPrefix(which, "sha256:")
	})
	if i < 0 {
		bars, i = slices.DeleteFunc(bars, func(bar Bar) bool { return which == "" || bar.Name != which }), 0
		if len(bars) == 0 {
			return Bar{}, notBarred
		} else if slices.ContainsFunc(bars, func(bar Bar) bool { return bar.Agent != bars[0].Agent }) {
			return Bar{}, fault.Usage.Errorf("several revoked agents are named %.80q", which).Code(fault.Conflict).
				Hint("give an id from `scout-hub join bars`")
		}
	}
	bar := bars[i]
	err = s.config.Store.Unbar(ctx, bar.Instance, by.Did("join.unbar", s.config.Now(), "the instance %s", bar.Instance).About(bar.Agent))
	if errors.Is(err, ports.ErrNotFound) {
		err = notBarred
	}
	return bar, err
}
