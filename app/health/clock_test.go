package health

import (
	"context"
	"fmt"
	"testing"
	"time"

	"cyphers.example/scout/ports"
)

// clocks are offsets from this machine's clock.
type clocks struct {
	ClockStore
	database, retention time.Duration
	hubs                []time.Duration
}

func (s *clocks) Now(context.Context) (time.Time, error) {
	return time.Now().Round(0).Add(s.database), nil
}

func (s *clocks) Nodes(context.Context) (nodes []ports.Node, _ error) {
	for i, offset := range s.hubs {
		nodes = append(nodes, ports.Node{ID: ports.NodeID(fmt.Sprint(i)), SeenAt: time.Now().Round(0).Add(offset - time.Minute)})
	}
	return nodes, nil
}

func (s *clocks) RetentionClock(context.Context, time.Time) (time.Time, error) {
	return time.Now().Round(0).Add(s.retention - 2*time.Minute), nil
}

func TestTheRetentionClockBreaksATie(t *testing.T) {
	for _, off := range []time.Duration{11 * time.Minute, -11 * time.Minute, 2 * time.Hour, -2 * time.Hour} {
		for retention, want := range map[time.Duration]verdict{off: hubWrong, 0: databaseWrong, -24 * time.Hour: databaseWrong} {
			world := &clocks{database: off, retention: retention, hubs: []time.Duration{0, 0, off}}
			clock := &Clock{Store: world, Self: "0", System: time.Now}
			clock.check(t.Context())
			world.retention = off // it may catch up with the database's
			if clock.check(t.Context()); clock.last.Load().verdict != want {
				t.Errorf("with the database at %s and the retention clock at %s, the verdict is %d", off, retention, clock.last.Load().verdict)
			}
		}
	}
}

func TestWhoseClockIsWrong(t *testing.T) {
	const off = 2 * time.Hour
	world := new(clocks)
	clock := &Clock{Store: world, Self: "0", System: time.Now}
	// Each step follows the one before, and the first Hub is this one.
	for _, step := range []struct {
		what     string
		database time.Duration
		hubs     []time.Duration
		want     verdict
		goesBy   time.Duration
	}{
		{"under a minute", 50 * time.Second, nil, agreed, 0},
		{"over a minute", -70 * time.Second, nil, drifting, 0},
		{"under ten minutes", 9 * time.Minute, []time.Duration{0, 9 * time.Minute}, drifting, 0},
		{"alone, with its own row", 11 * time.Minute, []time.Duration{0}, undecided, 0},
		{"another Hub agrees with neither", off, []time.Duration{0, -off}, undecided, 0},
		{"another Hub agrees", off, []time.Duration{0, 0}, databaseWrong, 0},
		{"two against two", off, []time.Duration{0, 0, off}, databaseWrong, 0},
		{"outvoted", off, []time.Duration{0, off}, hubWrong, off},
		{"the other Hub stops", off, []time.Duration{0}, hubWrong, off},
		{"the database's clock jumps too", -off, []time.Duration{0}, undecided, 0},
		{"outvoted again", -off, []time.Duration{0, -off}, hubWrong, -off},
		{"the clocks are set", 0, []time.Duration{0, -off}, agreed, 0},
	} {
		world.database, world.hubs = step.database, step.hubs
		clock.check(t.Context())
		if got, offset := clock.last.Load().verdict, time.Until(clock.Now()); got != step.want || (offset-step.goesBy).Abs() > 30*time.Second {
			t.Errorf("%s: the verdict is %d, and it goes by %s", step.what, got, offset)
		}
	}
}
