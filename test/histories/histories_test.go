// Package histories drives the real Scout and Hub use cases, on SQLite and real data directories,
// through random histories. Only the network, the clocks and the TPM are simulated.
//
//	go test ./test/histories -run Histories -seeds 5000    more of them
//	go test ./test/histories -run Histories -from 17 -seeds 1    one again
//	go test ./test/histories -run Joins -seeds 5000    those in which the host joins, and comes back by its chip
//	go test ./test/histories -run Rules -every-clause    without each clause of the Hub's rules in turn
package histories

import (
	"cmp"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const defaultSeeds = 24

// mustReach keeps a change to the steps or their weights from making the default run miss these situations.
var mustReach = []string{
	"a lost request", "a lost reply", "a late request", "a repeated request", "a repeated answer", "a database outage",
	"the host crashes", "a fault on the disk", "the Hub restarts", "a pending key was lost",
	"the host's clock steps", "the Hub's clock steps", "a clone was admitted", "a recovery", "an agent was revoked",
	"a restore", "an adoption", "the CA was switched", "a new signer", "a dead certificate", "unaided",
	"a deleted certificate", "a deleted certificate turned up", "a rotation was slowed",
}

var (
	firstSeed = flag.Uint64("from", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 0, "how many histories of each kind to run, if not the default")
	keepGoing = flag.Bool("keep-going", false, "go on after a history has failed")
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

func TestRandomHistoriesStrandNoHostAndAdmitNoDeadCertificate(t *testing.T) {
	t.Parallel()
	playAll(t, defaultSeeds, mustReach, func(w *world, seed uint64) {
		w.backUp()
		w.invite()
		if w.unfold(seed, steps()); !w.t.Failed() {
			w.end()
		}
	})
}

// playAll plays a history for each seed. By default there are enough to reach the given situations.
func playAll(t *testing.T, enough uint64, situations []string, history func(*world, uint64)) {
	count := cmp.Or(*seeds, enough)
	var (
		mu      sync.Mutex
		reached = map[string]int{}
		taken   atomic.Uint64
		workers sync.WaitGroup
	)
	for range flag.Lookup("test.parallel").Value.(flag.Getter).Get().(int) {
		workers.Go(func() {
			for n := taken.Add(1); n <= count && (*keepGoing || !t.Failed()); n = taken.Add(1) {
				seed := *firstSeed + n - 1
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					met := play(t, seed, history)
					mu.Lock()
					defer mu.Unlock()
					for situation := range met {
						reached[situation]++
					}
				})
			}
		})
	}
	workers.Wait()
	var summary strings.Builder
	for _, situation := range slices.Sorted(maps.Keys(reached)) {
		fmt.Fprintf(&summary, "\n%6d  %s", reached[situation], situation)
	}
	t.Logf("histories with:%s", &summary)

	oneSeedOnly := strings.Contains(flag.Lookup("test.run").Value.String(), "/")
	if t.Failed() || oneSeedOnly || *firstSeed != 1 || count < enough {
		return
	}
	for _, situation := range situations {
		if reached[situation] == 0 {
			t.Errorf("no history had this, so they prove nothing about it: %s", situation)
		}
	}
}

// play returns the situations that the history reached.
func play(t *testing.T, seed uint64, history func(*world, uint64)) map[string]bool {
	reached := map[string]bool{}
	synctest.Test(t, func(t *testing.T) {
		w := &world{
			t: t, ctx: t.Context(), born: time.Now().Round(0), reached: reached,
			cas: map[string]pin{}, cloned: map[agentID]bool{}, switchedTo: map[pin]bool{},
		}
		w.hub = w.newHub()
		w.honest = w.newHost()
		defer func() {
			w.honest.crash()
			w.twin.crash()
			w.hub.stop()
		}()
		w.bootstrap()
		time.Sleep(60 * day) // so that a clock can go back, and the CA still be valid
		w.hub.keepUp()
		history(w, seed)
	})
	return reached
}
