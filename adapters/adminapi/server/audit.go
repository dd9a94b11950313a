package server

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"iter"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
)

// maxFollowers bounds the polls of the database.
const maxFollowers = 64

func (s Services) auditRoutes(t *table) {
	stream(t, wire.ListEvents, func(ctx context.Context, _ caller, in wire.EventFilter) iter.Seq2[audit.Event, error] {
		switch filter, err := s.eventFilter(ctx, in); {
		case err != nil:
			return failed[audit.Event](err)
		case in.After != nil || in.Before != 0:
			return s.AuditLog.Between(ctx, filter, *cmp.Or(in.After, new(audit.ID)), in.Before)
		default:
			return s.Upkeep.Events(ctx, filter)
		}
	})
	followers := semaphore.NewWeighted(maxFollowers)
	add(t, wire.Endpoint(wire.FollowEvents), func(w http.ResponseWriter, r *http.Request, who caller, in wire.EventFilter) error {
		if in.Before != 0 || !in.Until.IsZero() {
			return fault.Usage.Errorf("a follower has no end").Code(fault.Malformed).Hint("leave out until and before")
		}
		if !followers.TryAcquire(1) {
			return fault.Unreachable.Errorf("this Hub has %d followers of its audit log, which is the limit", maxFollowers).
				Code(fault.Unavailable).Hint("stop one, or follow on another Hub")
		}
		defer followers.Release(1)
		return t.streamReply(w, r, who, ndjson, func(ctx context.Context, out io.Writer) error { return s.follow(ctx, t.serving, in, out) })
	})
}

// follow ends its reply cleanly when the Hub stops, which it would otherwise hold up.
func (s Services) follow(ctx, serving context.Context, in wire.EventFilter, out io.Writer) error {
	filter, err := s.eventFilter(ctx, in)
	if err != nil {
		return err
	}
	lines := json.NewEncoder(out)
	var signalled time.Time
	err = s.AuditLog.Follow(ctx, filter, *cmp.Or(in.After, new(audit.ID)), func(event audit.Event) error { return lines.Encode(event) }, func(audit.ID) error {
		if time.Since(signalled) < wire.FollowKeepAlive {
			return serving.Err()
		}
		signalled = time.Now()
		_, err := io.WriteString(out, "\n")
		return err
	})
	if serving.Err() == nil {
		return err
	}
	return nil
}

func (s Services) eventFilter(ctx context.Context, in wire.EventFilter) (audit.Filter, error) {
	if in.Limit < 0 {
		return audit.Filter{}, fault.Usage.Errorf("the limit cannot be %d", in.Limit).Hint("give a number of events, or 0 for all")
	}
	agent, err := s.auditedAgent(ctx, in.Agent)
	return audit.Filter{Agent: agent, Actor: in.Actor, Action: in.Action, Since: in.Since, Until: in.Until, Limit: in.Limit}, err
}

// auditedAgent resolves an id or a name. It first looks for the id in the log, since the agent may
// have been pruned, and another host may have that id as its name.
func (s Services) auditedAgent(ctx context.Context, idOrName string) (identity.AgentID, error) {
	if idOrName == "" {
		return "", nil
	}
	if id, err := identity.ParseAgentID(idOrName); err == nil {
		for _, err := range s.Upkeep.Events(ctx, audit.Filter{Agent: id, Limit: 1}) {
			return id, err
		}
	}
	agent, err := s.Fleet.Resolve(ctx, idOrName)
	return agent.ID, err
}
