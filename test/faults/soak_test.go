package faults

import (
	"fmt"
	"strings"
	"testing"

	"cyphers.example/scout/adapters/control"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// usage is what a process holds. Go's goal for the heap is twice what was live at the last collection.
type usage struct{ goroutines, descriptors, heapGoalMiB, residentMiB float64 }

func usageAt(t *testing.T, addr string) usage {
	metrics := string(fetch(t, addr, "/metrics"))
	return usage{
		numberAfter(t, metrics, "go_goroutines"), numberAfter(t, metrics, "process_open_fds"),
		numberAfter(t, metrics, "go_memstats_next_gc_bytes") / (1 << 20), numberAfter(t, metrics, "process_resident_memory_bytes") / (1 << 20),
	}
}

func (u usage) String() string {
	return fmt.Sprintf("%.0f goroutines, %.0f descriptors, heap goal %.1f MiB, resident %.1f MiB", u.goroutines, u.descriptors, u.heapGoalMiB, u.residentMiB)
}

// levelWith allows for a timer that is running, a pool's next connection, and SQLite's caches filling.
func (u usage) levelWith(warm usage) bool {
	return u.goroutines <= warm.goroutines+5 && u.descriptors <= warm.descriptors+8 &&
		u.heapGoalMiB <= warm.heapGoalMiB+4 && u.residentMiB <= warm.residentMiB+16
}

func TestRotationsAndReconnectsLeaveBothProgramsLevel(t *testing.T) {
	t.Parallel()
	addrs := map[string]string{"the Hub": rig.FreeAddr(t), "Scout": rig.FreeAddr(t)}
	hub := programs.StartHub(t, "--metrics-addr", addrs["the Hub"], "--max-certificates", "10000")
	scout := hub.Enroll().Run("--metrics-addr", addrs["Scout"])
	connections := 0
	awaitConnection := func() {
		connections++
		rig.Eventually(t, "Scout to connect", func() bool { return strings.Count(scout.Log(), "msg=connected ") >= connections })
	}
	rotate := func(times int) {
		for range times {
			must(control.Client{Dir: scout.Dir}.Rotate(t.Context(), ""))(t)
			awaitConnection()
		}
	}
	awaitConnection()
	rotate(size(20, 200))
	warm := map[string]usage{}
	for name, addr := range addrs {
		warm[name] = usageAt(t, addr)
	}
	rotations := size(60, 2000)
	rotate(rotations)
	for name, addr := range addrs {
		var after usage
		defer func() { t.Logf("%s, warm: %s; %d rotations later: %s", name, warm[name], rotations, after) }()
		rig.Eventually(t, name+" to be level", func() bool { after = usageAt(t, addr); return after.levelWith(warm[name]) })
	}
}
