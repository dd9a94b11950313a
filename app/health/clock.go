package health

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

const (
	warnOffset = time.Minute
	maxOffset  = 10 * time.Minute
	// A live Hub writes its clock's reading about once a minute, so a reading this close to a clock agrees with it.
	agreeWithin = 3 * time.Minute
	// holdFor is how long a jump of this machine's clock is ignored, so that a check can judge it first.
	holdFor = 3 * checkInterval
)

// ClockStore is what a Clock needs of the database.
type ClockStore interface {
	ports.DatabaseClock
	ports.Nodes
	// RetentionClock is as in ports.Retention.
	RetentionClock(ctx context.Context, now time.Time) (time.Time, error)
}

// verdict says whose clock is wrong.
type verdict int

const (
	agreed verdict = iota
	// drifting is an offset too small to do harm.
	drifting
	databaseWrong
	hubWrong
	// undecided means that no other Hub settles it.
	undecided
	// tied means that as many clocks agree with this Hub's as with the database's. It is never stored.
	tied
)

// Clock is the time that a Hub goes by. That is its machine's, unless the database and the other Hubs
// outvote it. Then it is the database's, so that the Hub signs, stores and decides nothing by a wrong clock.
type Clock struct {
	// Store is nil if the database is on this machine, and so has no clock of its own.
	Store ClockStore
	Self  ports.NodeID
	// System must carry a monotonic reading, as time.Now does.
	System func() time.Time

	last atomic.Pointer[comparison]
}

// comparison is the outcome of one check.
type comparison struct {
	verdict verdict
	// system is this machine's clock at the check, and chosen is the time to go by at that moment.
	system, chosen time.Time
	// ahead is by how much this machine's clock is ahead of the database's.
	ahead time.Duration
}

// Now is safe for concurrent use.
func (c *Clock) Now() time.Time {
	last, now := c.last.Load(), c.System()
	if last == nil {
		return now
	}
	running := now.Sub(last.system)
	jump := now.Round(0).Sub(last.system.Round(0)) - running
	if last.verdict == hubWrong || jump.Abs() >= maxOffset && running < holdFor {
		return last.chosen.Add(running)
	}
	return now
}

// check compares the clocks. After an error the last verdict stands.
func (c *Clock) check(ctx context.Context) {
	if c.Store == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkInterval)
	defer cancel()
	database, err := c.Store.Now(ctx)
	if err != nil {
		return
	}
	system := c.System()
	next := &comparison{system: system, chosen: system.Round(0), ahead: system.Round(0).Sub(database)}
	if next.ahead.Abs() >= maxOffset {
		hubs, err := c.Store.Nodes(ctx)
		if err != nil {
			return
		}
		if next.verdict = c.vote(hubs, next.chosen, database); next.verdict == tied {
			if next.verdict, err = c.breakTie(ctx, next.chosen, database); err != nil {
				return
			}
		}
	} else if next.ahead.Abs() >= warnOffset {
		next.verdict = drifting
	}
	// A clock that was outvoted stays wrong when the other Hubs stop. Keeping the chosen time keeps it from going back.
	if last := c.last.Load(); last != nil && last.verdict == hubWrong && (next.verdict == hubWrong || next.verdict == undecided) {
		kept := last.chosen.Add(system.Sub(last.system))
		if off := kept.Sub(database).Abs(); off < checkInterval {
			next.verdict, database = hubWrong, kept
		} else if off < maxOffset {
			next.verdict = hubWrong
		}
	}
	if next.verdict == hubWrong {
		next.chosen = database
	}
	c.last.Store(next)
}

// vote gives the database and each Hub one vote.
func (c *Clock) vote(hubs []ports.Node, own, database time.Time) verdict {
	var forOwn, forDatabase int
	for _, hub := range hubs {
		switch {
		case hub.ID == c.Self:
		case hub.SeenAt.Sub(own).Abs() <= agreeWithin:
			forOwn++
		case hub.SeenAt.Sub(database).Abs() <= agreeWithin:
			forDatabase++
		}
	}
	switch {
	case forDatabase > forOwn:
		return hubWrong
	case forOwn > forDatabase:
		return databaseWrong
	case forOwn > 0:
		return tied
	}
	return undecided
}

// breakTie asks the retention clock, which cannot jump. If that does not side with the database, the Hubs that agree
// with each other win, since Scouts can get past a Hub that is ready and wrong, but not past Hubs that are all wrong.
func (c *Clock) breakTie(ctx context.Context, own, database time.Time) (verdict, error) {
	// Over hours the retention clock catches up with a wrong clock, so it overturns no verdict.
	if last := c.last.Load(); last != nil && last.verdict == databaseWrong {
		return databaseWrong, nil
	}
	steady, err := c.Store.RetentionClock(ctx, database)
	if steady.Sub(database).Abs() < min(maxOffset, steady.Sub(own).Abs()) {
		return hubWrong, err
	}
	return databaseWrong, err
}

// InDoubt reports whether nobody can tell if Now is right.
func (c *Clock) InDoubt() bool {
	last := c.last.Load()
	return last != nil && last.verdict == undecided
}

// Earliest is Now, or the database's time if that is earlier and may be the right one.
func (c *Clock) Earliest() time.Time {
	if last := c.last.Load(); last != nil && last.verdict == undecided {
		return c.Now().Add(-max(last.ahead, 0))
	}
	return c.Now()
}

const clockHint = "set the clocks of the Hubs' and the database's machines by NTP"

func (c *Clock) problems() []problem {
	last := c.last.Load()
	if last == nil || last.verdict == agreed {
		return nil
	}
	way := "ahead of"
	if last.ahead < 0 {
		way = "behind"
	}
	text := fmt.Sprintf("this Hub's clock is %s %s the database's", last.ahead.Abs().Round(time.Minute), way)
	warn := func(code message.WarningCode, unready bool, more string) []problem {
		return []problem{{message.Warning{Code: code, Message: text + more, Hint: clockHint}, unready}}
	}
	switch last.verdict {
	case databaseWrong:
		return warn("database_clock_wrong", false, ", and other Hubs agree with this one")
	case hubWrong:
		return warn("clock_wrong", true, " and the other Hubs', so it goes by the database's")
	case undecided:
		return warn("clock_wrong", true, ", and no other Hub shows which is right")
	default:
		return warn("clock_skewed", false, "")
	}
}
