package upkeep

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

// run keeps Hubs running for a time, each with its clock ahead by an offset.
func run(t *testing.T, config Config, length time.Duration, offsets ...time.Duration) {
	ctx, stop := context.WithCancel(t.Context())
	for _, offset := range offsets {
		config.Now = func() time.Time { return time.Now().Add(offset) }
		go rig.Must(Open(ctx, config)).Run(ctx)
		time.Sleep(7 * time.Second)
		length -= 7 * time.Second
	}
	time.Sleep(length)
	stop()
	synctest.Wait()
}

// deployment has an event from this moment, and one that has half an hour of its retention left.
func deployment(t *testing.T) (store *sqlstore.Store, lead func() time.Duration) {
	store = newStore(t)
	rig.OK(t, store.Record(t.Context(), alice.Did("test", time.Now(), "new"), alice.Did("test", time.Now().Add(30*time.Minute-span.Year), "old")))
	return store, func() time.Duration { return time.Until(rig.Must(store.RetentionClock(t.Context(), time.Time{}))) }
}

type trueClock struct{}

func (trueClock) Now(context.Context) (time.Time, error) { return time.Now(), nil }

func TestAClockFarAheadDeletesAtAboutTheRunningTime(t *testing.T) {
	const ahead = 400 * span.Day
	for name, c := range map[string]struct {
		starts   int
		offsets  []time.Duration
		database ports.DatabaseClock
		maxLead  time.Duration
	}{
		"one Hub":                    {1, []time.Duration{ahead}, nil, 5 * time.Minute},
		"restarts":                   {5, []time.Duration{ahead}, nil, 5 * time.Minute},
		"three Hubs":                 {1, []time.Duration{ahead, ahead, ahead}, nil, 5 * time.Minute},
		"a database that is not off": {1, []time.Duration{ahead}, trueClock{}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store, lead := deployment(t)
				twentyMinutes := func() []string {
					for range c.starts {
						run(t, Config{Store: store, DatabaseClock: c.database}, 20*time.Minute/time.Duration(c.starts), c.offsets...)
					}
					return details(t, open(t, store, nil), "test")
				}
				if left := twentyMinutes(); len(left) != 2 || lead() > c.maxLead {
					t.Fatalf("left %q, and is ahead by %s", left, lead())
				}
				if left := twentyMinutes(); len(left) != 1 || left[0] != "new" {
					t.Fatalf("left %q", left)
				}
				if got := details(t, open(t, store, nil), "audit.expire"); len(got) != 1 || got[0] != "deleted events older than 365d" {
					t.Errorf("recorded %q", got)
				}
			})
		})
	}
}

func TestTimeWithoutAHubIsMadeUpInFourTimesAsLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, lead := deployment(t)
		time.Sleep(10 * time.Minute)
		run(t, Config{Store: store}, 41*time.Minute, 0, 0)
		if lead() < -clockInterval || lead() > 0 {
			t.Errorf("the retention clock is off by %s", lead())
		}
	})
}

func TestAClockThatIsBehindDoesNotSetTheRetentionClockBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, lead := deployment(t)
		run(t, Config{Store: store}, 5*time.Minute, -400*span.Day, 0)
		if lead() < -clockInterval {
			t.Errorf("the retention clock is off by %s", lead())
		}
	})
}
