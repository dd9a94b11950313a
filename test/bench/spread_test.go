package bench

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swarm"
)

// BenchmarkSpread watches real rotations, with a life so short that they come in a minute or so.
// Each is placed from the start of its own certificate's window, so that the time that it took to
// enroll them all does not pass for spread.
func BenchmarkSpread(b *testing.B) {
	size, window := *scouts/10, 4**interval
	hub := programs.StartHub(b, "--cert-lifetime", (2 * window).String())
	start := time.Now()
	fleet := swarm.New(b, hub.Invite("--uses", strconv.Itoa(size))).Add(size)
	label := strconv.Itoa(size) + " enrolled together: "
	report(b, label+"time to enroll and connect", time.Since(start).Seconds(), "s", atMost(60))

	waiting := map[*agent.Agent]agent.Status{}
	for _, scout := range fleet.Scouts {
		waiting[scout] = scout.Status()
	}
	var tenths [10]int
	var outside int
	timeUntil(b, "all to rotate", *interval/200, 3*window, func() bool {
		for scout, first := range waiting {
			if scout.Status().Serial == first.Serial {
				continue
			}
			delete(waiting, scout)
			if after := window - time.Until(first.NotAfter); after >= 0 && after < *interval {
				tenths[10*after / *interval]++
			} else {
				outside++
			}
		}
		return len(waiting) == 0
	})
	percent := func(n int) float64 { return 100 * float64(n) / float64(size) }
	report(b, label+"rotations in the busiest tenth of the check interval", percent(slices.Max(tenths[:])), "%", atMost(15))
	report(b, label+"rotations in the quietest tenth", percent(slices.Min(tenths[:])), "%", atLeast(5))
	report(b, label+"rotations done outside it", percent(outside), "%", target{})
}
