package bench

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swarm"
)

const revocations = 10

func BenchmarkFleet(b *testing.B) {
	hub := programs.StartHub(b)
	fleet := swarm.New(b, hub.Invite("--uses", strconv.Itoa(*scouts)))
	label := func(measure string) string { return fmt.Sprintf("%d connected: %s", len(fleet.Scouts), measure) }

	fleet.Add(*scouts / 10)
	tenthCores, tenthMemory := atRest(b, hub, fleet, heartbeat)
	report(b, label("the Hub's CPU"), tenthCores, "cores", target{})
	report(b, label("the Hub's resident"), tenthMemory, "MiB", target{})

	fleet.Add(*scouts - len(fleet.Scouts))
	cores, memory := atRest(b, hub, fleet, 2*heartbeat)
	report(b, label("the Hub's CPU"), cores, "cores", atMost(0.25))
	report(b, label("the Hub's resident"), memory, "MiB", target{})
	report(b, label("CPU per Scout against a tenth"), cores/(10*tenthCores), "×", linear)
	report(b, label("resident per Scout against a tenth"), memory/(10*tenthMemory), "×", linear)

	var slowest time.Duration
	for _, scout := range fleet.Scouts[:revocations] {
		slowest = max(slowest, revoke(b, hub, scout))
	}
	report(b, label("from `agent revoke` to the cut, slowest of "+strconv.Itoa(revocations)), slowest.Seconds(), "s", atMost(1))
	report(b, label("the Hub's peak resident"), peakResident.mebibytes(b, hub.Process), "MiB", atMost(1024))

	back, enrollments := restart(b, hub, fleet)
	report(b, label("restart, until all are back"), back.Seconds(), "s", atMost(120))
	report(b, label(fmt.Sprintf("restart, slowest `scout enroll` of %d meanwhile", len(enrollments))), slices.Max(enrollments).Seconds(), "s", target{})
	report(b, label("restart, the Hub's CPU"), cpuTime(b, hub.Process).Seconds(), "s", target{})
	report(b, label("restart, the Hub's peak resident"), peakResident.mebibytes(b, hub.Process), "MiB", atMost(1024))
}

// atRest watches a Hub that has only heartbeats to answer, and checks that it stored one of each Scout.
func atRest(b *testing.B, hub *programs.Hub, fleet *swarm.Swarm, watch time.Duration) (cores, mebibytes float64) {
	start := time.Now()
	used := cpuDuring(b, hub.Process, func() { time.Sleep(watch) })
	cores, mebibytes = used.Seconds()/time.Since(start).Seconds(), resident.mebibytes(b, hub.Process)
	timeUntil(b, "a heartbeat of each Scout", time.Second, heartbeat, func() bool {
		beating := slices.DeleteFunc(hub.Agents(), func(a programs.Agent) bool { return !a.Connected || a.LastSeen.Before(start) })
		return len(beating) == len(fleet.Scouts)
	})
	return cores, mebibytes
}

// revoke counts from the start of the command until the Scout has noticed.
func revoke(b *testing.B, hub *programs.Hub, scout *agent.Agent) time.Duration {
	if !scout.Status().Connected {
		b.Fatal("the Scout to revoke is not connected")
	}
	command := hub.Command("agent", "revoke", string(scout.Status().AgentID)).Start(b)
	defer func() { command.Wait().OK() }()
	return timeUntil(b, "the cut", time.Millisecond, time.Minute, func() bool { return !scout.Status().Connected })
}

// restart counts from the signal that stops the Hub. Until all are back, new hosts enroll one
// after another, and none may fail.
func restart(b *testing.B, hub *programs.Hub, fleet *swarm.Swarm) (back time.Duration, enrollments []time.Duration) {
	invitation, start := hub.Invite("--uses", "1000"), time.Now()
	hub.Stop().OK()
	timeUntil(b, "all to be cut off", 100*time.Millisecond, time.Minute, func() bool { return fleet.Connected() == 0 })
	hub.Serve()
	timeUntil(b, "all to be back", time.Second, 10*time.Minute, func() bool {
		began := time.Now()
		programs.NewScout(b).Enroll(invitation).OK()
		enrollments = append(enrollments, time.Since(began))
		return fleet.Connected() == len(fleet.Scouts)-revocations
	})
	return time.Since(start), enrollments
}
